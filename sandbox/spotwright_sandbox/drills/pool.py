"""A pool loses a busy machine while no spot is to be had, and still finishes every task."""

import time

from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.protocol.notice import DRAIN_FLAG
from spotwright_runtime.tasks import client
from spotwright_runtime.tasks.task import new_task
from spotwright_sandbox.drills.pool_story import PoolStory
from spotwright_sandbox.drills.timeline import DrillStalled
from spotwright_sandbox.hosts.local import LocalHost

AT_ONCE_SECONDS = 10
"""Far below the lease, and far above what a busy laptop needs."""


class PoolDrill(PoolStory):
    def _play(self, settings: ControllerSettings) -> None:
        self._fill(settings)
        interrupted = self._reclaim()
        if settings.purchase == "spot-with-fallback":
            self._see_fallback()
        self._market.restore()
        self._timeline.say("cloud", "spot is back")
        self._see_finish(interrupted)
        self._see_hand_back(settings)

    def _fill(self, settings: ControllerSettings) -> None:
        self._until("the first hosts are ready", self._all_ready, control=False)
        # More than the hosts hold, so that the pool must grow and every slot is busy.
        slots = sum(report.slots for report in self._hosts.reports().values())
        count = min(max(slots, settings.base_slots) + 2, settings.max_slots)
        self._ids = [f"{self._folder.name}-{number}" for number in range(1, count + 1)]
        client.submit(self._store, self._queue, [new_task(str(self._finish), name) for name in self._ids])
        self._timeline.say("you", f"submit {count} tasks")
        self._until("every task runs", self._all_running)
        self._timeline.say("workers", f"all {count} tasks are running")

    def _reclaim(self) -> list[str]:
        records = self._records()
        busy = {record.owner.host for record in records if record.owner}
        victims = [host for name, host in self._hosts.running.items() if name in busy and host.identity.spot]
        if not victims:
            raise DrillStalled("Every task landed on on-demand. Raise `size.max`, and run the drill again.")
        victim = victims[0]
        name = victim.identity.host_id
        held = [record.id for record in records if record.owner and record.owner.host == name]
        self._until("its tasks have started", lambda: len(list(victim.root.rglob("ready"))) >= len(held))
        self._market.limit("spot", machines=0)
        self._timeline.say("cloud", "spot is empty")
        noticed_at = time.time()
        victim.metadata.notice(seconds=self._pool.notice_seconds)
        self._timeline.say(
            "cloud", f"{self._pool.notice_name} for {name}, which runs {len(held)} of the tasks"
        )
        self._until("the tasks are released", lambda: self._released(held), control=False)
        seconds = time.time() - noticed_at
        self._timeline.say(name, "checkpoints its tasks and releases them")
        self._control(noticed=name)
        self._until(f"{name} has drained", lambda: not victim.alive, control=False)
        self._check_notice(victim, held, seconds)
        if name in self._pool.machines():  # The controller may have ended a drained one already.
            self._market.reclaim(name)
        self._timeline.counts["interruptions"] = len(held)
        self._timeline.counts["notices"] = 1
        return held

    def _released(self, held: list[str]) -> bool:
        """Each message is in the queue again, or already with another worker."""
        records = self._records(held)
        waiting = sum(record.state == "waiting" for record in records)
        return all(record.interrupted for record in records) and self._pool.visible_messages() >= waiting

    def _check_notice(self, victim: LocalHost, held: list[str], seconds: float) -> None:
        name, check = victim.identity.host_id, self._timeline.check
        left = [each.id for each in self._records() if each.owner and each.owner.host == name]
        flagged, state = (victim.state_dir / DRAIN_FLAG).exists(), self._hosts.reports()[name].state
        check(
            "work stopped",
            flagged and state == "drained" and not left,
            f"drain flag {'set' if flagged else 'missing'}; the host is {state} and holds {len(left)} tasks",
        )
        saved = [each for each in self._records(held) if each.checkpoint]
        stored = sum(self._store.exists(each.checkpoint.key) for each in saved if each.checkpoint)
        check("checkpoint written", stored == len(held), f"{stored} of {len(held)} are in the store")
        lease = victim.settings.work.lease_seconds if victim.settings.work else 0
        check(
            "message visible at once",
            seconds < AT_ONCE_SECONDS,
            f"{seconds:.1f} s after the notice, where the lease is {lease:.0f} s",
        )

    def _see_fallback(self) -> None:
        self._until("every task runs again", lambda: self._all_running() and self._spot_is_covered())
        self._timeline.say("workers", "every task runs again, with no spot to be had")
        if cover := self._summary["cover"]:
            self._timeline.say("controller", f"on-demand covers for {cover} of the slots")

    def _spot_is_covered(self) -> bool:
        """A machine with room to spare may have taken the tasks before the controller's wait was over."""
        return bool(self._summary["cover"] or self._summary["spot"]["ready"] >= self._summary["spot"]["goal"])

    def _see_finish(self, interrupted: list[str]) -> None:
        resumed = [result["began_at"][-1] > 0 for result in self._finish_all().values()]
        self._timeline.check(
            "no work lost",
            len(resumed) == len(self._ids) and sum(resumed) == len(interrupted),
            f"{len(resumed)} outputs for {len(self._ids)} tasks; {sum(resumed)} resumed from a checkpoint",
        )
