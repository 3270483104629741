"""What the drills of a pool share: real hosts, the real controller once a second, and tidying up."""

import json
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from spotwright.delivery.user_data import settings_in
from spotwright.errors import InputError
from spotwright_runtime.cloud.ports import Identity
from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.protocol import pool_store
from spotwright_runtime.tasks import client
from spotwright_runtime.tasks.record import Record
from spotwright_sandbox.drills import report_check, task
from spotwright_sandbox.drills.cloud_pool import CloudPool
from spotwright_sandbox.drills.local_hosts import MOST_HOSTS, LocalHosts
from spotwright_sandbox.drills.timeline import DrillStalled, Timeline
from spotwright_sandbox.errors import SandboxError
from spotwright_sandbox.hosts.local import LocalHost

SHORT_WAIT_SECONDS = 2
_PATIENCE_SECONDS = 180
_TICK_SECONDS = 1
_Seen = TypeVar("_Seen")


class PoolStory(ABC):
    _lease_seconds: float | None = None
    """In place of the pool's."""

    def __init__(self, pool: CloudPool, folder: Path, timeline: Timeline) -> None:
        self._pool, self._folder, self._timeline = pool, folder, timeline
        self._store, self._queue, self._market = pool.store, pool.queue, pool.market
        self._hosts = LocalHosts(pool, self._make_host, timeline)
        self._finish = folder / "finish"
        self._ids: list[str] = []
        self._ticked_at = 0.0
        self._summary: dict[str, Any] = {}

    def run(self) -> None:
        if not self._pool.withdraw_drill_tasks():
            self._timeline.say("cloud", "the last drill's tasks can be purged within a minute")
            self._until(
                "the last drill's tasks are gone", self._pool.withdraw_drill_tasks, control=False, boot=False
            )
            self._ticked_at = 0.0  # So that the hosts boot before they are counted.
        settings = self._hurry()
        self._pool.forget_failures()
        try:
            self._play(settings)
            self._retire_all()
            report_check.check(self._timeline, self._store, self._hosts.booted, self._ids)
        finally:
            self._hosts.close()
            self._market.restore()
            self._pool.withdraw_drill_tasks()

    @abstractmethod
    def _play(self, settings: ControllerSettings) -> None:
        """From an empty queue until every task is done. `settings` are the deployed ones."""

    def _make_host(self, user_data: bytes, identity: Identity) -> LocalHost:
        command = [sys.executable, "-I", "-S", task.__file__]
        root = self._folder / identity.host_id
        # The sample task needs none of the pool's secrets and registries, which the emulator may lack.
        changes: dict[str, Any] = {"secrets": {}, "registries": ()}
        if self._lease_seconds and (work := settings_in(user_data).work):
            changes["work"] = replace(work, lease_seconds=self._lease_seconds)
        return LocalHost(user_data, identity, root, self._pool.env, command, changes=changes)

    def _hurry(self) -> ControllerSettings:
        """Cuts the controller's waits short, and returns its deployed settings."""
        settings = self._pool.settings
        if settings.purchase == "on-demand" or settings.max_slots <= settings.base_slots:
            raise InputError(f"Pool `{settings.pool}` buys no spot, so nothing can be reclaimed.")
        if not self._queue_is_empty():
            raise InputError(
                f"Pool `{settings.pool}` has tasks, which the drill's stand-in command would take. "
                "Start afresh: spotwright sandbox down, then up."
            )
        waits = ("idle_seconds", "fallback_after_seconds", "hand_back_after_seconds")
        short: dict[str, Any] = dict.fromkeys(waits, SHORT_WAIT_SECONDS)
        self._pool.settings = replace(settings, tasks_per_slot=1, **short)
        return settings

    def _finish_all(self) -> dict[str, Any]:
        """The result of each task that has an output."""
        self._finish.touch()
        self._until("every task is done", lambda: all(each.state == "done" for each in self._records()))
        self._timeline.say("workers", "every task is done")
        self._timeline.counts["tasks"] = len(self._ids)
        outputs = {name: self._folder / "outputs" / name for name in self._ids}
        return {
            name: json.loads((folder / "result.json").read_text())
            for name, folder in outputs.items()
            if client.fetch_output(self._store, name, folder)
        }

    def _see_hand_back(self, settings: ControllerSettings) -> None:
        base = settings.base_slots
        self._until("on-demand is back at its base", lambda: self._summary["on_demand"]["goal"] <= base)
        self._timeline.say("controller", f"on-demand is back at its base of {base}")

    def _retire_all(self) -> None:
        """By cordon, so that hosts write their last events. Their replacements are left unbooted."""
        for name in self._hosts.running:
            self._store.put(pool_store.cordon_key(name), b"the drill is over")
        self._timeline.say("you", "cordon every host, to end the drill")
        self._timeline.ended = True
        self._until("the hosts are retired", lambda: not self._hosts.running, boot=False)
        self._control()
        ran = [(each.ended_at or 0) - each.launched_at for each in self._hosts.booted.values()]
        self._timeline.counts |= {"machines": len(ran), "machine_seconds": round(sum(ran), 1)}

    def _until(
        self, what: str, done: Callable[[], _Seen | None], *, control: bool = True, boot: bool = True
    ) -> _Seen:
        deadline = time.time() + _PATIENCE_SECONDS
        while True:
            if time.time() - self._ticked_at >= _TICK_SECONDS:
                if control:
                    self._control()
                if self._hosts.follow(MOST_HOSTS if boot else 0) and boot:
                    raise SandboxError(
                        f"The pool has more than the {MOST_HOSTS} machines that a drill runs as local "
                        "processes. Lower `size.min` and `size.on_demand_base` in a copy of the stack."
                    )
                self._ticked_at = time.time()
            if seen := done():
                return seen
            failed = [each.reason for each in self._hosts.reports().values() if each.state == "failed"]
            if failed or time.time() > deadline:
                why = f"A host failed: {failed[0]}" if failed else f"{_PATIENCE_SECONDS} s passed"
                raise DrillStalled(f"{why}, before {what}. The hosts' logs are in {self._folder}.")
            time.sleep(0.1 if control else 0.05)

    def _control(self, noticed: str | None = None) -> None:
        summary = self._pool.control(noticed)
        self._summary |= summary
        for action in (*summary.get("actions", ()), *summary.get("errors", ())):
            self._timeline.say("controller", action)

    def _records(self, ids: list[str] | None = None) -> list[Record]:
        return [record for name in ids or self._ids if (record := client.find(self._store, name))]

    def _queue_is_empty(self) -> bool:
        depth = self._queue.depth()
        return not (depth.waiting or depth.in_flight)

    def _all_ready(self) -> bool:
        ready = [each for each in self._hosts.reports().values() if each.state == "ready"]
        return len(ready) == len(self._hosts.running)

    def _all_running(self) -> bool:
        return all(record.state == "running" for record in self._records())
