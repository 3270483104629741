"""The row that Azure's controller adds to the hosts' table after each run of a pool."""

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


def health_row(at: float, summary: Mapping[str, Any], base_slots: int) -> dict[str, Any]:
    """From the summary of a run whose status is `ok`. Any other run sends none, and so counts as silence."""
    spot, regular = (
        summary[market]["ready"] + summary[market]["starting"] for market in ("spot", "on_demand")
    )
    wanted, halted, errors = summary["wanted"], summary["halted"], summary["errors"]
    return {
        "TimeGenerated": datetime.fromtimestamp(at, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "Version": 1,
        "RowId": os.urandom(8).hex(),
        "Pool": summary["pool"],
        "Host": CONTROLLER,
        "State": CONTROLLER,
        "Wanted": wanted,
        "Unfulfilled": max(wanted - spot - regular, 1 if halted and wanted else 0),
        "Spot": spot,
        "Cover": min(summary["cover"], max(regular - base_slots, 0)),
        "Errors": len(errors),
        "DeadlinesAtRisk": summary.get("deadlines", {}).get("at_risk", 0),
        "Detail": (halted or "; ".join(errors))[:_LONGEST_DETAIL],
    }
