"""One named batch of a pool's tasks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from spotwright.deployed.task_list import Id
from spotwright.deployed.task_outputs import Fetched
from spotwright.deployed.task_status import Progress, Status, Submission
from spotwright_runtime.tasks.cancel import Cancelled, Forgotten
from spotwright_runtime.tasks.client import Redriven

if TYPE_CHECKING:
    from spotwright.deployed.task_pool import TaskPool


@dataclass(frozen=True)
class Batch:
    """From `TaskPool.batch`. Each method is the pool's own, for this batch alone."""

    pool: "TaskPool"
    name: str

    def submit(
        self,
        values: Iterable[object],
        *,
        ids: Iterable[Id] | None = None,
        id_field: str | None = None,
        timeout_minutes: float | None = None,
        deadline: datetime | timedelta | None = None,
        minutes: float | None = None,
        checkpoints: bool | None = None,
        progress: Progress | None = None,
    ) -> Submission:
        return self.pool.submit(
            values,
            batch=self.name,
            ids=ids,
            id_field=id_field,
            timeout_minutes=timeout_minutes,
            deadline=deadline,
            minutes=minutes,
            checkpoints=checkpoints,
            progress=progress,
        )

    def states(self) -> dict[str, str]:
        return self.pool.states(batch=self.name)

    def status(self, *, limit: int = 20) -> Status:
        return self.pool.status(batch=self.name, limit=limit)

    def wait(
        self, *, timeout_seconds: float | None = None, progress: Callable[[Status], object] | None = None
    ) -> Status:
        return self.pool.wait(batch=self.name, timeout_seconds=timeout_seconds, progress=progress)

    def cancel(self, *, progress: Progress | None = None) -> Cancelled:
        return self.pool.cancel(batch=self.name, progress=progress)

    def fetch(self, to: str | Path = "outputs", *, progress: Progress | None = None) -> Fetched:
        return self.pool.fetch(batch=self.name, to=to, progress=progress)

    def redrive(
        self,
        *,
        fresh: bool = False,
        waiting: bool = False,
        cancelled: bool = False,
        progress: Progress | None = None,
    ) -> Redriven:
        return self.pool.redrive(
            batch=self.name, fresh=fresh, waiting=waiting, cancelled=cancelled, progress=progress
        )

    def forget(self, *, progress: Progress | None = None) -> Forgotten:
        return self.pool.forget(batch=self.name, progress=progress)
