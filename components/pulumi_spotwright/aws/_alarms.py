"""What is watched, and when it is wrong. Nothing here declares a resource."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from pulumi_spotwright.aws.queue import KEEP_DAYS
from spotwright.config.stack import AlertsSpec
from spotwright_runtime.protocol import health, metrics

Dimensions = Mapping[str, pulumi.Input[str]]

STEP_SECONDS = 300
SILENT_MINUTES = 15
EXPIRY_WARNING_DAYS = 2


@dataclass(frozen=True)
class Figure:
    """Metric math over sums. The dashboard and the alarms share it."""

    title: str
    expression: str
    terms: Mapping[str, str]
    """Metric names, by their id in the expression."""


INTERRUPTION_RATE = Figure(
    "Interruptions per 100 task-hours",
    "360000 * hit / ran",
    {"hit": metrics.INTERRUPTIONS, "ran": metrics.TASK_SECONDS},
)
COMPLETION = Figure(
    "Tasks completed over tasks started", "done / ended", {"done": metrics.COMPLETED, "ended": metrics.ENDED}
)
ON_DEMAND_SHARE = Figure(
    "Share of slot time on on-demand",
    "firm / slots",
    {"firm": metrics.ON_DEMAND_SECONDS, "slots": metrics.SLOT_SECONDS},
)
# Without the base and what a policy puts on on-demand, which the user chose.
FALLBACK_SHARE = Figure(
    "Share of the slot time meant for spot that ran on on-demand",
    "cover / (slots - firm + cover)",
    {**ON_DEMAND_SHARE.terms, "cover": metrics.FALLBACK_SECONDS},
)


@dataclass(frozen=True)
class Metric:
    namespace: str
    name: str
    dimensions: Dimensions
    statistic: str


@dataclass(frozen=True)
class Alarm:
    name: str
    advice: str
    watches: Metric | list[aws.cloudwatch.MetricAlarmMetricQueryArgsDict]
    threshold: float = 0
    comparison: str = "GreaterThanThreshold"
    periods: int = 1
    missing_data: str = "notBreaching"
    """Idle pools and idle queues send nothing."""


def task_alarms(spec: AlertsSpec, dimensions: Dimensions) -> list[Alarm]:
    often = f"hit >= {health.LEAST_INTERRUPTIONS} AND ran >= {health.LEAST_TASK_HOURS * 3600}"
    return [
        Alarm(
            "interruptions",
            "Tasks are often interrupted. Allow more types and zones, checkpoint, or buy on-demand.",
            _on_figure(spec, INTERRUPTION_RATE, dimensions, often, 0),
            spec.max_interruptions,
        ),
        Alarm(
            "completion",
            "Too few of the tasks that start are completed. `spotwright report` shows how they end.",
            _on_figure(spec, COMPLETION, dimensions, f"ended >= {health.LEAST_ENDED}", 1),
            spec.min_completion,
            "LessThanThreshold",
        ),
    ]


def fallback_alarm(spec: AlertsSpec, dimensions: Dimensions) -> Alarm:
    enough = f"slots - firm + cover >= {health.LEAST_SLOT_HOURS * 3600}"
    return Alarm(
        "on-demand-share",
        "On-demand stands in for much of the spot that was asked for. Allow more types and zones.",
        _on_figure(spec, FALLBACK_SHARE, dimensions, enough, 0),
        spec.max_on_demand_share,
    )


def controller_alarms(spec: AlertsSpec, dimensions: Dimensions) -> list[Alarm]:
    return [
        Alarm(
            "unfulfilled",
            "Work waits for machines that do not launch or do not boot. The controller's log says why.",
            Metric(metrics.NAMESPACE, metrics.UNFULFILLED, dimensions, "Minimum"),
            periods=_lasting(spec),
        ),
        Alarm(
            "silent",
            f"The controller has finished no run in {SILENT_MINUTES} minutes. See its timer and its log. "
            "On a new stack, this clears after the first run.",
            Metric(metrics.NAMESPACE, metrics.UNFULFILLED, dimensions, "SampleCount"),
            threshold=1,
            comparison="LessThanThreshold",
            periods=SILENT_MINUTES * 60 // STEP_SECONDS,
            missing_data="breaching",
        ),
    ]


def deadline_alarm(dimensions: Dimensions) -> Alarm:
    """In every run of one step, so that a refusal which the next try gets past wakes nobody."""
    return Alarm(
        "deadline",
        "A task will miss its deadline unless something changes. `spotwright tasks status` says why.",
        Metric(metrics.NAMESPACE, metrics.DEADLINES_AT_RISK, dimensions, "Minimum"),
    )


def fleet_alarm(spec: AlertsSpec, fleet_id: pulumi.Input[str]) -> Alarm:
    return Alarm(
        "unfulfilled",
        "The fleet stays under its size. `aws ec2 describe-fleet-history` says why.",
        Metric("AWS/EC2Spot", "PendingCapacity", {"FleetRequestId": fleet_id}, "Minimum"),
        periods=_lasting(spec),
    )


def dead_letter_alarm(queue_name: pulumi.Input[str]) -> Alarm:
    # What SQS itself moves to a queue does not count as sent.
    return Alarm(
        "dead-letters",
        "Its dead-letter queue holds messages, which SQS drops after 14 days.",
        Metric("AWS/SQS", "ApproximateNumberOfMessagesVisible", {"QueueName": queue_name}, "Maximum"),
    )


def expiry_alarm(queue_name: pulumi.Input[str]) -> Alarm:
    days = KEEP_DAYS - EXPIRY_WARNING_DAYS
    return Alarm(
        "expiry",
        f"A task has waited {days} days, and SQS drops it after {KEEP_DAYS}. Raise the pool's `size`.",
        Metric("AWS/SQS", "ApproximateAgeOfOldestMessage", {"QueueName": queue_name}, "Maximum"),
        threshold=days * 24 * 3600,
    )


def _lasting(spec: AlertsSpec) -> int:
    return math.ceil(spec.unfulfilled_minutes * 60 / STEP_SECONDS)


def _on_figure(
    spec: AlertsSpec, figure: Figure, dimensions: Dimensions, enough: str, healthy: int
) -> list[aws.cloudwatch.MetricAlarmMetricQueryArgsDict]:
    """With too little evidence, the figure reads as `healthy`."""
    expression = f"IF({enough}, {figure.expression}, {healthy})"
    terms: list[aws.cloudwatch.MetricAlarmMetricQueryArgsDict] = [
        {
            "id": id_,
            "metric": {
                "namespace": metrics.NAMESPACE,
                "metric_name": name,
                "dimensions": dimensions,
                "stat": "Sum",
                "period": spec.window_hours * 3600,
            },
        }
        for id_, name in figure.terms.items()
    ]
    return [{"id": "figure", "expression": expression, "label": figure.title, "return_data": True}, *terms]
