"""How news reaches the runners' controller: a queue, fed by GitHub's webhook and by EC2's events."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

import pulumi
import pulumi_aws as aws

from pulumi_spotwright.aws import _iam, _keys
from pulumi_spotwright.aws._controller import INTERRUPTIONS
from pulumi_spotwright.aws.function import Function, FunctionArgs
from spotwright.delivery.bundles import webhook_bundle
from spotwright_runtime.ci.aws.envelope import BATCH_SIZE, MAX_RECEIVES, POLLERS, VISIBILITY_MARGIN_SECONDS
from spotwright_runtime.functions.ec2 import STATE_CHANGE

WEBHOOK_HANDLER = "spotwright_runtime.ci.webhook.handle"
WEBHOOK_SECONDS = 10  # GitHub waits no longer.
ENDINGS = {
    "source": ["aws.ec2"],
    "detail-type": [STATE_CHANGE],
    "detail": {"state": ["shutting-down", "terminated"]},
}
_PATTERNS = {"interruptions": INTERRUPTIONS, "endings": ENDINGS}
_DAY = 24 * 60 * 60


class _Bus(NamedTuple):
    bus: aws.cloudwatch.EventBus
    sender_arn: pulumi.Output[str]
    """The role with which other regions' rules send to it."""
    sender_rights: pulumi.Resource


class Intake:
    """Declares its resources under `parent`."""

    def __init__(
        self,
        name: str,
        *,
        stack: str,
        webhook_secret_arn: pulumi.Input[str],
        webhook_concurrency: int | None,
        controller_seconds: int,
        key: _keys.Key,
        boundary: pulumi.Input[str] | None,
        tags: Mapping[str, pulumi.Input[str]],
        parent: pulumi.Resource,
        other_regions: bool,
    ) -> None:
        self._name, self._tags, self._parent = name, tags, parent
        self.dead_letter_queue = aws.sqs.Queue(
            f"{name}-dead",
            message_retention_seconds=14 * _DAY,
            **_keys.queue_encryption(key),
            tags=tags,
            opts=self._child(),
        )
        self.queue = aws.sqs.Queue(
            f"{name}-events",
            # GitHub has dropped a job by then.
            message_retention_seconds=_DAY,
            visibility_timeout_seconds=controller_seconds + VISIBILITY_MARGIN_SECONDS,
            **_keys.queue_encryption(key),
            redrive_policy=pulumi.Output.json_dumps(
                {"deadLetterTargetArn": self.dead_letter_queue.arn, "maxReceiveCount": MAX_RECEIVES}
            ),
            tags=tags,
            opts=self._child(),
        )
        self.webhook = Function(
            f"{name}-webhook",
            FunctionArgs(
                bundle=webhook_bundle(),
                handler=WEBHOOK_HANDLER,
                timeout_seconds=WEBHOOK_SECONDS,
                # Memory buys CPU, and a cold start counts against GitHub's wait.
                memory_mib=512,
                concurrency=webhook_concurrency,
                environment={
                    "SPOTWRIGHT_QUEUE_URL": self.queue.url,
                    "SPOTWRIGHT_WEBHOOK_SECRET_ARN": webhook_secret_arn,
                    "SPOTWRIGHT_STACK": stack,
                },
                statements=[
                    _iam.allow(["secretsmanager:GetSecretValue"], webhook_secret_arn),
                    _iam.allow(["sqs:SendMessage"], self.queue.arn),
                    *_keys.messaging(key),
                ],
                permissions_boundary=boundary,
                tags=tags,
            ),
            self._child(),
        )
        # GitHub cannot sign for IAM, so the function checks each delivery. The provider adds the permissions.
        self.url = aws.lambda_.FunctionUrl(
            f"{name}-webhook",
            function_name=self.webhook.function.name,
            authorization_type="NONE",
            opts=self._child(),
        ).function_url
        self._bus = self._declare_bus(boundary) if other_regions else None
        self._forward_ec2_events()

    def feed(self, controller: Function, after: pulumi.Resource) -> None:
        aws.lambda_.EventSourceMapping(
            self._name,
            event_source_arn=self.queue.arn,
            function_name=controller.function.arn,
            # With any window at all, Lambda may hold a quiet queue's messages for 20 seconds.
            batch_size=BATCH_SIZE,
            maximum_batching_window_in_seconds=0,
            scaling_config={"maximum_concurrency": POLLERS},
            function_response_types=["ReportBatchItemFailures"],
            tags=self._tags,
            opts=self._child(after),
        )

    def forward_from(self, region: str, parent: pulumi.Resource) -> None:
        """A rule can reach no queue in another region, only a bus."""
        assert self._bus
        for kind, pattern in _PATTERNS.items():
            name = f"{self._name}-{region}-{kind}"
            rule = aws.cloudwatch.EventRule(
                name,
                region=region,
                event_pattern=json.dumps(pattern, sort_keys=True),
                tags=self._tags,
                opts=pulumi.ResourceOptions(parent=parent),
            )
            aws.cloudwatch.EventTarget(
                name,
                region=region,
                rule=rule.name,
                arn=self._bus.bus.arn,
                role_arn=self._bus.sender_arn,
                opts=pulumi.ResourceOptions(parent=parent, depends_on=[self._bus.sender_rights]),
            )

    def _declare_bus(self, boundary: pulumi.Input[str] | None) -> _Bus:
        """Not the default bus, where every other rule of the account would see another region's machines."""
        name = f"{self._name}-regions"
        bus = aws.cloudwatch.EventBus(name, tags=self._tags, opts=self._child())
        role = _iam.role(name, _iam.trusting("events.amazonaws.com"), boundary, self._tags, self._parent)
        policy = _iam.document([_iam.allow(["events:PutEvents"], bus.arn)])
        rights = aws.iam.RolePolicy(name, role=role.name, policy=policy, opts=self._child())
        return _Bus(bus, role.arn, rights)

    def _child(self, *after: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self._parent, depends_on=after)

    def _forward_ec2_events(self) -> None:
        """A customer's key must admit EventBridge in its own policy: AWS advises against a role here."""
        wanted: dict[str, tuple[object, pulumi.Output[str] | None]] = {
            f"{self._name}-{kind}": (pattern, None) for kind, pattern in _PATTERNS.items()
        }
        if self._bus:
            wanted[f"{self._name}-regions"] = {"source": ["aws.ec2"]}, self._bus.bus.name
        rules = {
            name: aws.cloudwatch.EventRule(
                name,
                event_bus_name=bus,
                event_pattern=json.dumps(pattern, sort_keys=True),
                tags=self._tags,
                opts=self._child(),
            )
            for name, (pattern, bus) in wanted.items()
        }
        from_rules = _iam.allow(
            ["sqs:SendMessage"],
            self.queue.arn,
            service="events.amazonaws.com",
            condition={"ArnEquals": {"aws:SourceArn": [rule.arn for rule in rules.values()]}},
        )
        policy = aws.sqs.QueuePolicy(
            self._name, queue_url=self.queue.url, policy=_iam.document([from_rules]), opts=self._child()
        )
        for name, rule in rules.items():
            aws.cloudwatch.EventTarget(
                name,
                event_bus_name=wanted[name][1],
                rule=rule.name,
                arn=self.queue.arn,
                opts=self._child(policy),
            )
