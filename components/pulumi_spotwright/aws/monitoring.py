"""Alarms on pools and runners, one dashboard, and the topic that tells people."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
import pulumi_aws as aws

from pulumi_spotwright._common import config_errors, own_tags
from pulumi_spotwright.aws import _alarms as alarms
from pulumi_spotwright.aws import _dashboard as dashboard
from pulumi_spotwright.aws import _iam, _lookups
from pulumi_spotwright.aws._alarms import Alarm, Dimensions, Metric
from pulumi_spotwright.aws.function import metrics_stack
from pulumi_spotwright.aws.pool import Pool
from pulumi_spotwright.aws.runners.github import GitHubRunners
from spotwright.config.stack import AlertsSpec
from spotwright.config.validation import validate
from spotwright.deployed.outputs import (
    MonitoringOutputs,
)
from spotwright.errors import ConfigError, Problem

_GAUGES = {
    "unfulfilled": "Slots or jobs that wait for a machine",
    "deadline": "Tasks whose deadline is at risk",
    "dead-letters": "Dead letters",
    "expiry": "Age of the oldest task, in seconds",
}


@dataclass(frozen=True, kw_only=True)
class MonitoringArgs:
    spec: AlertsSpec | Mapping[str, Any] = field(default_factory=dict)
    """As under `spotwright:alerts`."""
    pools: Sequence[Pool] = ()
    """A managed one must have been given `metrics=True`, as must the runners."""
    runners: GitHubRunners | None = None
    tags: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)


class Monitoring(pulumi.ComponentResource):
    """Declares nothing if there is nothing to watch."""

    alarms: dict[str, aws.cloudwatch.MetricAlarm]
    dashboard: aws.cloudwatch.Dashboard | None = None
    outputs: MonitoringOutputs[pulumi.Input[str]]

    def __init__(self, name: str, args: MonitoringArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("spotwright:aws:Monitoring", name, None, opts)
        with config_errors(name):
            self._spec = validate(AlertsSpec, args.spec)
            for part in (*args.pools, args.runners):
                if part and part.controller and not part.metrics:
                    raise ConfigError(
                        [Problem((), "watches a controller that sends no metrics", "pass it `metrics=True`")]
                    )
        self._tags, self._stack = own_tags(args.tags, "alerts"), metrics_stack()
        # Each by config path.
        self._watched: defaultdict[str, list[Alarm]] = defaultdict(list)
        self._with_tasks: dict[str, Dimensions] = {}
        self._with_machines: dict[str, Dimensions] = {}
        # An alarm comes after its timer and goes before it, so that `destroy` is not a silent controller.
        self._controllers: dict[str, pulumi.Resource] = {}
        for pool in args.pools:
            self._watch_pool(pool)
        if args.runners:
            self._watch_runners(args.runners)
        self.alarms, self.outputs = {}, {}
        # Not on the class, whose annotations Pulumi evaluates: that would load an unused service's SDK.
        self.topic: aws.sns.Topic | None = None
        if self._watched and self._spec.enabled:
            self._declare_alarms(name, self._declare_targets(name))
            self._declare_dashboard(name, args.runners)
        self.register_outputs(self.outputs)

    def _child(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self)

    def _watch_pool(self, pool: Pool) -> None:
        path, spec = f"pools.{pool.plan.name}", self._spec
        dimensions = {"Stack": self._stack, "Pool": pool.plan.name}
        if pool.controller:
            self._controllers[path] = pool.controller
            self._with_machines[path] = dimensions
            self._watched[path] += alarms.controller_alarms(spec, dimensions)
            if pool.plan.purchase == "spot-with-fallback":
                self._watched[path].append(alarms.fallback_alarm(spec, dimensions))
        elif pool.machines.fleet:
            self._watched[path].append(alarms.fleet_alarm(spec, pool.machines.fleet.id))
        if pool.tasks:
            self._with_tasks[path] = dimensions
            self._watched[path] += [
                *alarms.task_alarms(spec, dimensions),
                alarms.deadline_alarm(dimensions),
                alarms.dead_letter_alarm(pool.tasks.dead_letter_queue.name),
                alarms.expiry_alarm(pool.tasks.queue.name),
            ]

    def _watch_runners(self, runners: GitHubRunners) -> None:
        self._controllers["github"] = runners.controller
        self._watched["github"] += [
            *alarms.controller_alarms(self._spec, {"Stack": self._stack, "Controller": runners.name}),
            alarms.dead_letter_alarm(runners.dead_letter_queue.name),
        ]
        for name in runners.plan.runners:
            path, dimensions = f"runners.{name}", {"Stack": self._stack, "Runner": name}
            self._controllers[path] = runners.controller
            self._with_tasks[path] = self._with_machines[path] = dimensions
            self._watched[path] += alarms.task_alarms(self._spec, dimensions)
            self._watched[path].append(alarms.fallback_alarm(self._spec, dimensions))

    def _declare_targets(self, name: str) -> list[pulumi.Input[str]]:
        targets: list[pulumi.Input[str]] = [self._spec.topic_arn] if self._spec.topic_arn else []
        if not self._spec.emails:
            return targets
        # Not encrypted: an alarm cannot publish under the AWS-managed key, and its message holds no secret.
        topic = self.topic = aws.sns.Topic(name, tags=self._tags, opts=self._child())
        own_alarms = topic.arn.apply(lambda arn: "arn:{1}:cloudwatch:{3}:{4}:alarm:*".format(*arn.split(":")))
        from_alarms = _iam.allow(
            ["sns:Publish"],
            topic.arn,
            service="cloudwatch.amazonaws.com",
            condition={"ArnLike": {"aws:SourceArn": own_alarms}},
        )
        aws.sns.TopicPolicy(name, arn=topic.arn, policy=_iam.document([from_alarms]), opts=self._child())
        for email in dict.fromkeys(self._spec.emails):
            aws.sns.TopicSubscription(
                f"{name}-{hashlib.sha256(email.encode()).hexdigest()[:8]}",
                topic=topic.arn,
                protocol="email",
                endpoint=email,
                opts=self._child(),
            )
        self.outputs["topic_arn"] = topic.arn
        return [*targets, topic.arn]

    def _declare_alarms(self, name: str, targets: Sequence[pulumi.Input[str]]) -> None:
        for path, watched in self._watched.items():
            for alarm in watched:
                key, watches = f"{path}.{alarm.name}", alarm.watches
                metric, queries = (watches, None) if isinstance(watches, Metric) else (None, watches)
                self.alarms[key] = aws.cloudwatch.MetricAlarm(
                    f"{name}-{key}",
                    alarm_description=f"Spotwright {self._stack}, {path}: {alarm.advice}",
                    namespace=metric.namespace if metric else None,
                    metric_name=metric.name if metric else None,
                    dimensions=metric.dimensions if metric else None,
                    statistic=metric.statistic if metric else None,
                    period=alarms.STEP_SECONDS if metric else None,
                    metric_queries=queries,
                    threshold=alarm.threshold,
                    comparison_operator=alarm.comparison,
                    evaluation_periods=alarm.periods,
                    treat_missing_data=alarm.missing_data,
                    alarm_actions=targets or None,
                    tags=self._tags,
                    opts=pulumi.ResourceOptions(parent=self, depends_on=self._controllers.get(path)),
                )

    def _declare_dashboard(self, name: str, runners: GitHubRunners | None) -> None:
        region = _lookups.region(self)
        widgets = [
            *dashboard.alarm_widgets([alarm.arn for alarm in self.alarms.values()]),
            *dashboard.figure_widgets(region, alarms.INTERRUPTION_RATE, self._with_tasks),
            *dashboard.figure_widgets(region, alarms.COMPLETION, self._with_tasks),
            *dashboard.figure_widgets(region, alarms.ON_DEMAND_SHARE, self._with_machines),
        ]
        for kind, title in _GAUGES.items():
            found = {
                path: alarm.watches
                for path, watched in self._watched.items()
                for alarm in watched
                if alarm.name == kind and isinstance(alarm.watches, Metric)
            }
            widgets += dashboard.gauge_widgets(region, title, found)
        if runners:
            widgets += dashboard.wait_widgets(region, self._stack, list(runners.templates))
            widgets += dashboard.repo_widgets(region, self._stack, runners.controller.log_group.name)
        self.dashboard = aws.cloudwatch.Dashboard(
            name,
            # An account's regions share one set of dashboards.
            dashboard_name=re.sub(r"[^A-Za-z0-9_-]", "-", f"{self._stack[-180:]}-{name[:40]}-{region}"),
            dashboard_body=dashboard.body(widgets),
            opts=self._child(),
        )
        self.outputs["dashboard"] = self.dashboard.dashboard_name
