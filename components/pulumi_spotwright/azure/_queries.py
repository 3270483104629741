"""The KQL behind the alarms and the workbook. An alarm fires while its query returns a row."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from spotwright.config.stack import AlertsSpec
from spotwright.plan.model import PoolPlan
from spotwright_runtime.protocol import health
from spotwright_runtime.protocol.controller_health import CONTROLLER

TABLE = "Spotwright_CL"
SILENT_MINUTES = 15
"""Rows can take several minutes to reach the table."""

_ONCE = "summarize arg_max(TimeGenerated, *) by RowId"
_RECENT_MINUTES = 60
_DAY_MINUTES = 1440
_RUNS_AT_RISK = 5
_FROM_CONTROLLER = f'State == "{CONTROLLER}"'
_JOB_LOG = "the log of the controller's job"


@dataclass(frozen=True)
class Alarm:
    key: str
    description: str
    query: str
    minutes: int
    """How far back the query reads."""
    severity: int = 2
    """Azure's scale: 1 is an error, and 2 a warning."""
    every_minutes: int = 15
    """The price of a rule rises with its frequency."""


def alarms(plan: PoolPlan, alerts: AlertsSpec) -> list[Alarm]:
    """For a pool with `work` or `service`."""
    if not plan.spec.work:
        return [_silent_hosts(plan), *([_no_ready_host(plan, alerts)] if plan.spec.size.max else [])]
    return [
        *_figures(plan, alerts),
        Alarm(
            "dead-letters",
            "Tasks went to the dead-letter queue in the last hour. See `spotwright tasks status`.",
            _pipe(_rows(plan, _RECENT_MINUTES), "where Dead > 0", "project Host, Dead"),
            _RECENT_MINUTES,
            severity=1,
        ),
        _deadline(plan),
        _unfulfilled(plan, alerts),
        _scaling_fails(plan, alerts),
        _silent_controller(plan),
        _silent_hosts(plan),
    ]


def charts() -> dict[str, str]:
    """By title. Each has a line for each pool."""

    def hourly(value: str) -> str:
        return _pipe(TABLE, _ONCE, f"summarize Value = {value} by Pool, bin(TimeGenerated, 1h)")

    def ratio(factor: int, above: str, below: str) -> str:
        return hourly(f"iff(sum({below}) > 0, {factor} * sum({above}) / sum({below}), real(null))")

    return {
        "Interruptions per 100 task-hours": ratio(100 * 3600, "Interruptions", "TaskSeconds"),
        "Tasks completed over tasks started (%)": ratio(100, "Completed", "Ended"),
        "Capacity on on-demand (%)": ratio(100, "OnDemandSlotSeconds", "SlotSeconds"),
        "Machines": hourly("sum(SlotSeconds) / 3600"),
        "Slots wanted with no machine": hourly("max(Unfulfilled)"),
        "Slots on fallback": hourly("max(Cover)"),
        "Tasks whose deadline is at risk": hourly("max(DeadlinesAtRisk)"),
        "Dead letters": hourly("sum(Dead)"),
        "Minutes lost to interruptions": hourly("sum(WastedSeconds) / 60"),
    }


def _figures(plan: PoolPlan, alerts: AlertsSpec) -> Iterator[Alarm]:
    minutes = alerts.window_hours * 60
    rows, span = _pipe(_rows(plan, minutes), _ONCE), f"in {alerts.window_hours} h"
    yield Alarm(
        "interruptions",
        f"Over {alerts.max_interruptions:g} interruptions per 100 task-hours {span}. Add sizes or zones.",
        _pipe(
            rows,
            "summarize Interruptions = sum(Interruptions), Hours = sum(TaskSeconds) / 3600",
            f"where Interruptions >= {health.LEAST_INTERRUPTIONS} and Hours >= {health.LEAST_TASK_HOURS}",
            f"where 100 * Interruptions / Hours > {alerts.max_interruptions}",
        ),
        minutes,
    )
    yield Alarm(
        "completion",
        f"Under {alerts.min_completion:.0%} of started tasks completed {span}. See `spotwright report`.",
        _pipe(
            rows,
            "summarize Completed = sum(Completed), Ended = sum(Ended)",
            f"where Ended >= {health.LEAST_ENDED} and Completed / Ended < {alerts.min_completion}",
        ),
        minutes,
    )
    if plan.purchase != "spot-with-fallback":  # All that it runs on on-demand was asked for.
        return
    yield Alarm(
        "on-demand-share",
        f"Over {alerts.max_on_demand_share:.0%} of the time meant for spot ran on regular machines {span}.",
        _pipe(
            _runs(plan, minutes),
            "summarize arg_max(TimeGenerated, Spot, Cover) by Minute = bin(TimeGenerated, 1m)",
            "summarize Meant = sum(Spot + Cover), Fallback = sum(Cover)",
            f"where Meant >= {health.LEAST_SLOT_HOURS * 60}",
            f"where todouble(Fallback) / Meant > {alerts.max_on_demand_share}",
        ),
        minutes,
    )


def _deadline(plan: PoolPlan) -> Alarm:
    """In each of the last few runs, so that a refusal which the next try gets past wakes nobody."""
    query = _pipe(
        _runs(plan, SILENT_MINUTES),
        f"top {_RUNS_AT_RISK} by TimeGenerated desc",
        # An upgrade adds the column moments before Azure checks this query, and Azure may not know it yet.
        'summarize AtRisk = min(column_ifexists("DeadlinesAtRisk", int(0)))',
        "where AtRisk > 0",
    )
    description = "A task will miss its deadline unless something changes. See `spotwright tasks status`."
    return Alarm("deadline", description, query, SILENT_MINUTES, severity=1, every_minutes=5)


def _unfulfilled(plan: PoolPlan, alerts: AlertsSpec) -> Alarm:
    """Short in every run of the span, and in the last one before it, so that one run proves nothing."""
    minutes = alerts.unfulfilled_minutes
    reach = minutes + SILENT_MINUTES
    query = _pipe(
        _runs(plan, reach),
        f"summarize Short = minif(Unfulfilled, TimeGenerated > ago({minutes}m)),"
        f" Before = countif(Unfulfilled > 0 and TimeGenerated <= ago({minutes}m)),"
        " arg_max(TimeGenerated, Detail)",
        "where Short > 0 and Before > 0",
    )
    description = (
        f"For {minutes} minutes, work has waited for machines that do not launch or do not boot. "
        f"See `spotwright report` and {_JOB_LOG}."
    )
    return Alarm("unfulfilled", description, query, reach, severity=1)


def _scaling_fails(plan: PoolPlan, alerts: AlertsSpec) -> Alarm:
    """A machine that cannot be deleted bills on, and leaves nothing unfulfilled."""
    minutes = alerts.unfulfilled_minutes
    query = _pipe(
        _runs(plan, minutes),
        _ONCE,
        "summarize Runs = count(), Failed = countif(Errors > 0), Reason = take_anyif(Detail, Errors > 0)",
        "where Failed >= 2 and 2 * Failed > Runs",
    )
    description = f"For {minutes} minutes, most of the controller's runs had a call fail. See {_JOB_LOG}."
    # The key is that of a rule that stacks already have.
    return Alarm("autoscale-failing", description, query, minutes)


def _silent_controller(plan: PoolPlan) -> Alarm:
    description = (
        f"The controller has finished no run in {SILENT_MINUTES} minutes. See {_JOB_LOG}. "
        "On a new stack, this clears after the first run."
    )
    query = _pipe(_runs(plan, SILENT_MINUTES), "summarize Runs = count()", "where Runs == 0")
    return Alarm("silent", description, query, SILENT_MINUTES, severity=1)


def _no_ready_host(plan: PoolPlan, alerts: AlertsSpec) -> Alarm:
    """A pool with no row yet is new, and raises none."""
    minutes = max(alerts.unfulfilled_minutes, SILENT_MINUTES)
    query = _pipe(
        _rows(plan, _DAY_MINUTES),
        f'summarize Ready = countif(State == "ready" and TimeGenerated > ago({minutes}m)),'
        f" Earlier = countif(TimeGenerated <= ago({minutes}m))",
        "where Ready == 0 and Earlier > 0",
    )
    description = (
        f"No host has been ready for {minutes} minutes. Check quota, and autoscale's history. "
        "If the pool has no autoscale setting, run `pulumi up --refresh`."
    )
    return Alarm("unfulfilled", description, query, _DAY_MINUTES, severity=1)


def _silent_hosts(plan: PoolPlan) -> Alarm:
    """A machine may be deleted with no last row, so only a busy one's silence counts."""
    query = _pipe(
        _rows(plan, _RECENT_MINUTES),
        "summarize arg_max(TimeGenerated, State, Busy) by Host",
        'where State == "failed"'
        f' or (State == "ready" and Busy > 0 and TimeGenerated < ago({SILENT_MINUTES}m))',
        "project Host, State",
    )
    description = (
        f"A host gave up, or a busy one has said nothing for {SILENT_MINUTES} minutes. It may still bill."
    )
    return Alarm("silent-hosts", description, query, _RECENT_MINUTES)


def _rows(plan: PoolPlan, minutes: int) -> str:
    return _pipe(TABLE, f"where TimeGenerated > ago({minutes}m) and Pool == {_text(plan.name)}")


def _runs(plan: PoolPlan, minutes: int) -> str:
    return _pipe(_rows(plan, minutes), f"where {_FROM_CONTROLLER}")


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _pipe(*steps: str) -> str:
    return "\n| ".join(steps)
