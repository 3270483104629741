"""The runner controller's Lambda function. The queue, the timer and `pulumi destroy` invoke it."""

import functools
import json
import logging
import os
from collections.abc import Callable
from typing import Any, Optional

from spotwright_runtime.ci.aws.deployment import Deployment
from spotwright_runtime.ci.aws.inbox import Inbox
from spotwright_runtime.ci.telemetry import publish_runners
from spotwright_runtime.functions.clients import ActionsFailed, open_store
from spotwright_runtime.protocol.events import listening
from spotwright_runtime.protocol.metrics import CONTROLLER_VARIABLE, STACK_VARIABLE

TIMEOUT_SECONDS = 300
"""Far more than a run takes. It is for the sweep, since a GPU machine takes minutes to end."""
MARGIN_SECONDS = 30

log = logging.getLogger(__name__)


@functools.cache
def _warm(store_url: str, region: str) -> Deployment:
    return Deployment(open_store(store_url, region), region)


def respond(
    deployment: Deployment,
    event: Any,
    seconds_left: float = TIMEOUT_SECONDS,
    after_tick: Optional[Callable[[], None]] = None,
) -> dict[str, Any]:
    event = event if isinstance(event, dict) else {}
    ends_at = deployment.clock() + seconds_left - MARGIN_SECONDS
    if "tf" in event:
        # From an `aws.lambda.Invocation` whose lifecycle scope is CRUD.
        act = deployment.sweep if event["tf"]["action"] == "delete" else deployment.open
        return act(ends_at, event.get("region"))
    inbox = Inbox(deployment, ends_at)
    try:
        if "Records" in event:
            return {"batchItemFailures": [{"itemIdentifier": id_} for id_ in inbox.take(event["Records"])]}
        summary = inbox.tick()
    finally:
        for each in inbox.summaries:
            log.info("%s", json.dumps(each))
        if after_tick and any(each.get("timer") for each in inbox.summaries):
            after_tick()
    if summary.get("errors"):
        raise ActionsFailed("; ".join(summary["errors"]))
    return summary


def handle(event: Any, context: Any = None) -> dict[str, Any]:
    logging.getLogger("spotwright_runtime").setLevel(logging.INFO)
    deployment = _warm(os.environ["SPOTWRIGHT_STORE_URL"], os.environ["AWS_REGION"])
    seconds_left = context.get_remaining_time_in_millis() / 1000 if context else TIMEOUT_SECONDS
    ticks: list[bool] = []
    with listening() as events:
        try:
            return respond(deployment, event, seconds_left, lambda: ticks.append(True))
        finally:
            if stack := os.environ.get(STACK_VARIABLE):
                name, load = os.environ[CONTROLLER_VARIABLE], deployment.read_state
                try:
                    publish_runners(stack, name, events, load, deployment.clock(), bool(ticks))
                except Exception:
                    # To fail now would have SQS deliver messages again that are already handled.
                    log.exception("Cannot publish metrics")
