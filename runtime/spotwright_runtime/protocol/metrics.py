"""CloudWatch metrics, as log lines in its embedded format. They need no API call and no permission."""

import json
import sys
from collections.abc import Mapping
from typing import Optional

from spotwright_runtime.protocol.health import Tally

NAMESPACE = "Spotwright"
STACK_VARIABLE = "SPOTWRIGHT_METRICS_STACK"
"""The value of the dimension `Stack`. A controller without it publishes nothing."""
CONTROLLER_VARIABLE = "SPOTWRIGHT_METRICS_CONTROLLER"
"""The value of the dimension `Controller`, for the runners."""

TASK_SECONDS, INTERRUPTIONS, ENDED, COMPLETED = "TaskSeconds", "Interruptions", "Ended", "Completed"
SLOT_SECONDS, ON_DEMAND_SECONDS = "SlotSeconds", "OnDemandSlotSeconds"
FALLBACK_SECONDS = "FallbackSlotSeconds"
QUEUE_SECONDS, BOOT_SECONDS = "QueueSeconds", "BootSeconds"
"""One value for each CI job, so that their percentiles mean something."""
UNFULFILLED = "Unfulfilled"
"""Sent by every timed run, so that it is the controller's heartbeat too."""
DEADLINES_AT_RISK = "DeadlinesAtRisk"
"""Sent with it, but only while the pool holds a task with a deadline."""


def values_of(tally: Tally, fallback_seconds: Optional[float] = None) -> dict[str, float]:
    """A metric bills only in hours with data, so idle time sends none. A figure's parts go together."""
    values: dict[str, float] = {}
    if tally.ended or tally.task_seconds:
        values[TASK_SECONDS], values[INTERRUPTIONS] = tally.task_seconds, tally.interruptions
        values[ENDED], values[COMPLETED] = tally.ended, tally.completed
    if tally.slot_seconds:
        values[SLOT_SECONDS], values[ON_DEMAND_SECONDS] = tally.slot_seconds, tally.on_demand_slot_seconds
        if fallback_seconds is not None:
            values[FALLBACK_SECONDS] = fallback_seconds
    return values


def publish(at: float, dimensions: Mapping[str, str], values: Mapping[str, float]) -> None:
    if not values:
        return
    directive = {
        "Namespace": NAMESPACE,
        "Dimensions": [list(dimensions)],
        "Metrics": [
            {"Name": name, "Unit": "Seconds" if name.endswith("Seconds") else "Count"} for name in values
        ],
    }
    line = {
        "_aws": {"Timestamp": int(at * 1000), "CloudWatchMetrics": [directive]},
        **dimensions,
        **{name: round(value, 3) for name, value in values.items()},
    }
    # Not through `logging`: CloudWatch reads only a line that is JSON from its first character.
    sys.stdout.write(json.dumps(line, separators=(",", ":")) + "\n")
    sys.stdout.flush()
