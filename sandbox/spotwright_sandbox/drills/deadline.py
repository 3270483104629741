"""A task with a deadline goes from spot to on-demand and back, and gives the right output."""

import functools
import time
from dataclasses import replace

from spotwright_runtime.controller.settings import ControllerSettings
from spotwright_runtime.tasks import client
from spotwright_runtime.tasks.record import Record
from spotwright_runtime.tasks.task import new_deadline, new_task
from spotwright_sandbox.drills import task
from spotwright_sandbox.drills.pool_story import PoolStory
from spotwright_sandbox.hosts.local import LocalHost

DUE_SECONDS = 1.28 * task.STATED_SECONDS
"""Too soon to wait for spot, and late enough to risk it. Hours of slack leave nothing to the drill's pace."""
_NEVER_SECONDS = 86_400


class DeadlineDrill(PoolStory):
    _lease_seconds = 20
    """The task's message can stay hidden for this long after it is done."""

    def _play(self, settings: ControllerSettings) -> None:
        self._fill_base()
        name = f"{self._folder.name}-0"
        self._ids.append(name)
        deadline = new_deadline(time.time() + DUE_SECONDS, task.STATED_SECONDS, checkpoints=True)
        client.submit(self._store, self._queue, [new_task(str(self._finish), name, deadline=deadline)])
        hours = f"{task.STATED_SECONDS / 3600:g} hours, due in {DUE_SECONDS / 3600:g}"
        self._timeline.say("you", f"submit a task that checkpoints, of {hours}")

        victim = self._see_run(name, "spot")
        self._market.limit("spot", machines=0)
        self._timeline.say("cloud", "spot is empty")
        self._reclaim(victim)
        self._see_run(name, "on-demand")
        self._market.restore()
        self._pool.forget_failures()  # On Azure, a set that was refused rests for a minute.
        self._timeline.say("cloud", "spot is back")
        self._see_run(name, "spot")
        self._see_hand_back(settings)
        self._see_output(name)
        # A task that was claimed by its record leaves its message for the next idle host to delete.
        self._until("the queue is empty", self._queue_is_empty)

    def _fill_base(self) -> None:
        """An idle base slot would take the task and keep it, since that costs nothing."""
        # With no fallback, only the deadline can buy on-demand.
        self._pool.settings = replace(self._pool.settings, min_slots=0, fallback_after_seconds=_NEVER_SECONDS)
        self._until("only the base is left", self._is_at_base)
        slots = sum(report.slots for report in self._hosts.reports().values())
        self._ids = [f"{self._folder.name}-{number}" for number in range(1, slots + 1)]
        if self._ids:
            client.submit(self._store, self._queue, [new_task(str(self._finish), name) for name in self._ids])
            self._timeline.say("you", "fill the on-demand base with tasks that have no deadline")
            self._until("the base is busy", self._all_running, control=False)

    def _is_at_base(self) -> bool:
        if not (tally := self._summary.get("on_demand")):
            return False
        no_spot = not any(host.identity.spot for host in self._hosts.running.values())
        steady = tally["goal"] == self._pool.settings.base_slots <= tally["ready"]
        return no_spot and steady and not tally["starting"] + tally["leaving"] and self._all_ready()

    def _see_run(self, name: str, market: str) -> LocalHost:
        def host() -> LocalHost | None:
            owner = self._record(name).owner
            found = self._hosts.running.get(owner.host) if owner and owner.market == market else None
            return found if owner and found and any(found.root.rglob(f"{owner.token}/**/ready")) else None

        found = self._until(f"the task runs on {market}", host)
        self._timeline.say(found.identity.host_id, f"runs the task on {market}")
        return found

    def _reclaim(self, victim: LocalHost) -> None:
        name = victim.identity.host_id
        victim.metadata.notice(seconds=self._pool.notice_seconds)
        self._timeline.say("cloud", f"{self._pool.notice_name} for {name}")
        self._until(f"{name} has drained", lambda: not victim.alive, control=False)
        self._control(noticed=name)
        if name in self._pool.machines():  # The controller may have ended it already.
            self._market.reclaim(name)
        self._timeline.counts |= {"interruptions": 1, "notices": 1}

    def _see_output(self, name: str) -> None:
        result, record = self._finish_all()[name], self._record(name)
        digest = functools.reduce(lambda last, _: task.next_digest(last), range(result["steps"]), "")
        began, check = result["began_at"], self._timeline.check
        check(
            "moved with its work",
            len(began) == record.attempts == 3 and 0 == began[0] < began[1] < began[2],
            f"{record.attempts} attempts began at steps {', '.join(map(str, began))}",
        )
        check(
            "right output",
            result["digest"] == digest,
            f"{result['digest'][:12]} after {result['steps']} steps, where one whole run gives {digest[:12]}",
        )
        check(
            "move is no failure",
            not record.failed and not record.lost,
            f"{record.failed} attempts failed, and {record.lost} were lost",
        )

    def _record(self, name: str) -> Record:
        (record,) = self._records([name])
        return record
