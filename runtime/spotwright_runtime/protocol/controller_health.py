"""How short a pool is after a run, and the row that Azure's controller then adds to the hosts' table."""

import os
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

CONTROLLER = "controller"
"""Its `Host` and `State`, which tell it from a host's row."""
COLUMNS = {
    **dict.fromkeys(("Wanted", "Unfulfilled", "Spot", "Cover", "Errors", "DeadlinesAtRisk"), "int"),
    "Detail": "string",
}
"""Those that a host's row lacks. `Cover` is the slots of regular machines that stand in for spot."""
_LONGEST_DETAIL = 500


def unfulfilled(summary: Mapping[str, Any]) -> int:
    """Slots that are wanted and have no machine. A pool that is halted while it has work is short too.

    A task with slack waits for spot by choice, and has the alarm on deadlines to itself.
    """
    needed = summary["wanted"] - summary.get("deadlines", {}).get("slots_with_slack", 0)
    short: int = needed - _slots(summary["spot"]) - _slots(summary["on_demand"])
    return max(short, 1 if summary["halted"] and summary["wanted"] else 0)


def _slots(market: Mapping[str, int]) -> int:
    return market["ready"] + market["starting"]


def health_row(at: float, summary: Mapping[str, Any], base_slots: int) -> dict[str, Any]:
    """From the summary of a run whose status is `ok`. Any other run sends none, and so counts as silence."""
    spot, regular = _slots(summary["spot"]), _slots(summary["on_demand"])
    wanted, halted, errors = summary["wanted"], summary["halted"], summary["errors"]
    return {
        "TimeGenerated": datetime.fromtimestamp(at, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "Version": 1,
        "RowId": os.urandom(8).hex(),
        "Pool": summary["pool"],
        "Host": CONTROLLER,
        "State": CONTROLLER,
        "Wanted": wanted,
        "Unfulfilled": unfulfilled(summary),
        "Spot": spot,
        "Cover": min(summary["cover"], max(regular - base_slots, 0)),
        "Errors": len(errors),
        "DeadlinesAtRisk": summary.get("deadlines", {}).get("at_risk", 0),
        "Detail": (halted or "; ".join(errors))[:_LONGEST_DETAIL],
    }
