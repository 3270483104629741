"""What a pool's store holds under which prefix, and for how long. It is the same on every cloud."""

from spotwright.config.pools import Work
from spotwright_runtime.protocol.deadline_index import DEADLINES
from spotwright_runtime.protocol.events import EVENTS
from spotwright_runtime.protocol.pool_store import REPORTS
from spotwright_runtime.tasks import logs
from spotwright_runtime.tasks.record import CHECKPOINTS, OUTPUTS, RECORDS

BUNDLES = "bundles/"
HOSTS_WRITE = (EVENTS, REPORTS)
WORKERS_WRITE = (CHECKPOINTS, DEADLINES, RECORDS, OUTPUTS, logs.LOGS)


def expire_days(work: Work | None, keep_events_days: int) -> dict[str, int]:
    """By prefix. Other objects stay."""
    results = dict.fromkeys((RECORDS, OUTPUTS), work.keep_days) if work and work.keep_days else {}
    if work:
        results[logs.LOGS] = work.keep_days or logs.KEEP_DAYS
        # For what a crash left. A live task's entry is written at least once in its message's life.
        results[DEADLINES] = 30
    # A task can wait 10 days in SQS and 14 more as a dead letter, and then resume.
    return {CHECKPOINTS: 30, REPORTS: 7, EVENTS: keep_events_days, **results}
