"""Declares a pool's alarms, as log search alert rules."""

from collections.abc import Mapping

import pulumi
from pulumi_azure_native import monitor

from pulumi_spotwright.azure._names import child_name
from pulumi_spotwright.azure._queries import alarms
from pulumi_spotwright.azure.monitoring import Monitoring
from pulumi_spotwright.azure.scale_set import ScaleSet

# Azure takes only certain windows, so each query narrows its own.
_WINDOWS = {60: "PT1H", 360: "PT6H", 1440: "P1D"}


def declare_alarms(
    name: str,
    machines: ScaleSet,
    monitoring: Monitoring,
    tags: Mapping[str, pulumi.Input[str]],
    parent: pulumi.Resource,
) -> dict[str, monitor.ScheduledQueryRule]:
    plan, spec = machines.plan, monitoring.spec
    # Azure checks a query against the table, and may not know a new one at once. The sets give it time.
    needed = [monitoring.table, *machines.sets.values()]
    return {
        alarm.key: monitor.ScheduledQueryRule(
            child_name(f"{name}-{alarm.key}"),
            resource_group_name=monitoring.resource_group_name,
            location=monitoring.location,  # A rule lies in its workspace's region.
            kind=monitor.Kind.LOG_ALERT,
            display_name=f"{plan.name}: {alarm.key} ({pulumi.get_stack()})",
            description=alarm.description,
            enabled=True,
            severity=alarm.severity,
            scopes=[monitoring.workspace.id],
            evaluation_frequency=f"PT{alarm.every_minutes}M",
            window_size=next(text for minutes, text in _WINDOWS.items() if minutes >= alarm.minutes),
            criteria=monitor.ScheduledQueryRuleCriteriaArgs(all_of=[_any_row(alarm.query)]),
            # One message when it fires and one when it clears, in place of one at each evaluation.
            auto_mitigate=True,
            actions=monitor.ActionsArgs(action_groups=monitoring.action_group_ids),
            tags=tags,
            opts=pulumi.ResourceOptions(parent=parent, depends_on=needed),
        )
        for alarm in alarms(plan, spec)
    }


def _any_row(query: str) -> monitor.ConditionArgs:
    return monitor.ConditionArgs(
        query=query,
        time_aggregation=monitor.TimeAggregation.COUNT,
        # The SDK's ConditionOperator belongs to another API, and would send `gt`.
        operator="GreaterThan",
        threshold=0,
        failing_periods=monitor.ConditionFailingPeriodsArgs(
            number_of_evaluation_periods=1, min_failing_periods_to_alert=1
        ),
    )
