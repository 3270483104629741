"""Whether the cloud took a job's machine, and whether its run may be run again. Pure."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Optional

from spotwright_runtime.ci.control.records import HostRecord
from spotwright_runtime.ci.github.model import Run

RECLAIM_CODES = ("Server.SpotInstanceTermination", "Server.SpotInstanceShutdown")
CUT_SHORT = ("failure", "cancelled")

_WARNING_SECONDS = 120
_CLOCK_SLACK_SECONDS = 20
_SWEEP_SLACK_SECONDS = 2  # GitHub gives times in whole seconds.
_OUTLIVED_SECONDS = 90
_PATIENCE_SECONDS = 900
_BY_PERSON = re.compile(r"cancell?ed by|cancell?ing since", re.IGNORECASE)
_BY_FAIL_FAST = re.compile(r"cancell?ed because", re.IGNORECASE)
_BY_TIME_OUT = re.compile(r"exceeded the maximum execution time", re.IGNORECASE)


def was_taken(host: HostRecord) -> bool:
    return host.end_code in RECLAIM_CODES or host.noticed_at is not None


def job_was_reclaimed(
    host: HostRecord,
    turn: int,
    conclusion: Optional[str],
    finished_at: float,
    now: float,
    resumed_at: float = 0,
) -> Optional[bool]:
    """None while evidence may still come. After an outage the queue takes minutes to offer it again."""
    if conclusion not in CUT_SHORT or turn < host.turn:
        return False
    if host.swept_at is not None and finished_at >= host.swept_at - _SWEEP_SLACK_SECONDS:
        return True
    if host.market != "spot":
        return False
    due = None if host.noticed_at is None else host.noticed_at + _WARNING_SECONDS - _CLOCK_SLACK_SECONDS
    if due is not None and finished_at >= due:
        return True
    if host.end_code in RECLAIM_CODES:
        if due is not None and host.ended_at is not None and host.ended_at >= due:
            return False  # The warning ran its course, and the job ended within it.
        return finished_at >= host.alive_at - _CLOCK_SLACK_SECONDS
    outlived = host.alive_at >= finished_at + _OUTLIVED_SECONDS
    is_too_late = now >= max(finished_at, resumed_at) + _PATIENCE_SECONDS
    return False if host.end_code or outlived or is_too_late else None


def cancelled_on_purpose(
    conclusion: Optional[str], cancelled: Mapping[int, Sequence[str]], reclaimed: Collection[int]
) -> bool:
    """`cancelled` holds the annotations of the run's cancelled jobs.

    A runner that is shut down can end its job, and so the run, as cancelled. So can `timeout-minutes`.
    Any other cancellation that fail-fast does not explain is taken for a person's.
    """
    if any(_BY_PERSON.search(message) for messages in cancelled.values() for message in messages):
        return True
    if conclusion != "cancelled":
        return False
    others = [
        messages
        for job_id, messages in cancelled.items()
        if job_id not in reclaimed and not any(map(_BY_TIME_OUT.search, messages))
    ]
    return len(others) == len(cancelled) or not all(any(map(_BY_FAIL_FAST.search, each)) for each in others)


def explains_cancellation(annotation: str) -> bool:
    """Whether GitHub says that it ended the job itself."""
    return any(each.search(annotation) for each in (_BY_PERSON, _BY_FAIL_FAST, _BY_TIME_OUT))


def is_superseded(run: Run, others: Iterable[Run]) -> bool:
    """A push and its pull request start two runs of one commit, and neither replaces the other."""
    return any(
        other.id > run.id
        and (other.workflow_id, other.head_branch, other.head_repo)
        == (run.workflow_id, run.head_branch, run.head_repo)
        and (other.event == run.event or other.head_sha != run.head_sha)
        for other in others
    )
