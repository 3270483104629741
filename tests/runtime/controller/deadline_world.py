"""The simulated pools, with hosts that claim, move and settle tasks by the worker's own code.

The clock and the task's process are simulated, and a step does what the worker's threads would.
"""

import contextlib
import math
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from spotwright_runtime.cloud.ports import Identity
from spotwright_runtime.host.context import Host
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.events import Recorder
from spotwright_runtime.protocol.host_settings import WorkSettings
from spotwright_runtime.tasks import client
from spotwright_runtime.tasks.record import Checkpoint
from spotwright_runtime.tasks.task import new_deadline, new_task
from spotwright_runtime.worker import index_entry, schedule_copy
from spotwright_runtime.worker.attempt import Ending
from spotwright_runtime.worker.lease import Lease
from spotwright_runtime.worker.move import Move
from spotwright_runtime.worker.notice_deadlines import RUNNING, Window
from spotwright_runtime.worker.slot import Slot
from tests.runtime.controller.azure_world import AzureWorld
from tests.runtime.controller.fake_aws import Bucket
from tests.runtime.controller.pool import SPOT, STEP
from tests.runtime.controller.world import World
from tests.support.memory import MemoryQueue

WORK = WorkSettings("https://queue", "https://dead")
LEASE = WORK.lease_seconds
SAVE_SECONDS, RESTORE_SECONDS = (5, 30), (15, 60)
BOOT_SPREAD = (0.7, 1.3)
_POLLS_A_STEP = 10


@dataclass
class Work:
    """The truth about a task, which the pool does not know."""

    id: str
    seconds: float
    due_at: float | None
    checkpoints: bool
    reports: bool
    saved: float = 0
    moves: int = 0
    finished_at: float | None = None


class HostBucket(Bucket):
    """Hosts and users do not use up the controller's time, and do not crash with it."""

    def _call(self, action, key, allowed):
        pass

    def get(self, key, known=None):
        found = super().get(key)
        return known if known and found and known.etag == found.etag else found

    def exists(self, key):
        return key in self._world.objects


class Attempt:
    """Stands for the worker's Attempt and its Checkpoints, and for the process."""

    def __init__(self, world, slot, lease, claim):
        self.world, self.slot, self.lease, self.claim = world, slot, lease, claim
        self.work, saved = world.work[claim.record.id], claim.record.checkpoint
        self.done, self.began_at = self.work.saved, world.now
        self.resumed = saved.worked_seconds if saved else 0
        self.works_from = world.now + (world.random.uniform(*RESTORE_SECONDS) if saved else 0)
        self.period = deadline_index.checkpoint_period(
            claim.record.deadline, world.settings.checkpoint_seconds
        )
        self.save_at, self.stop_at = world.now + self.period, None
        self.saving, self.saves = None, 0
        self.running = contextlib.ExitStack()
        self.running.enter_context(slot.schedule.running(claim))
        self.move = Move(slot.schedule, claim, self, LEASE)
        self._beat(world.now)

    @property
    def worked(self):
        return self.resumed + self.world.now - self.began_at

    @property
    def progress(self):
        return self.done / self.work.seconds if self.work.reports else None

    def from_now(self):
        before = self.saves
        return lambda: self.saves > before

    def step(self, reclaim_at):
        """The ending, once there is one."""
        now = self.world.now
        self.done += min(max(now - self.works_from, 0), STEP)
        if self.done >= self.work.seconds:
            self.work.finished_at = now
            return Ending("done")
        if self.saving and self.saving.stored_at <= now:
            self.claim.update(checkpoint=self.saving.checkpoint)
            self.work.saved, self.saving, self.saves, self.beat_at = (
                self.saving.done,
                None,
                self.saves + 1,
                now,
            )
            self.stop_at = self.stop_at and now
        if reclaim_at and not self.stop_at:
            self.stop_at = now + RUNNING.share * (reclaim_at - now)
            self._ask()
        elif self.stop_at:
            if now >= self.stop_at:
                return Ending("interrupted")
        elif self.move.begins() or now >= self.save_at:
            self._ask()
        if not self.stop_at and self.move.ready:
            self.work.moves += 1
            return Ending("moved", self.move.reason)
        if now >= self.beat_at:
            self._beat(now)
        return None

    def _ask(self):
        now = self.world.now
        self.save_at = now + self.period
        if self.work.checkpoints:
            self.saving = SimpleNamespace(
                stored_at=max(now, self.works_from) + self.world.random.uniform(*SAVE_SECONDS),
                checkpoint=Checkpoint("checkpoints/any", now, 1, self.worked, self.progress),
                done=self.done,
            )

    def _beat(self, now):
        self.beat_at = now + index_entry.WRITE_SHARE * LEASE
        record = self.claim.update()
        if isinstance(self.lease, Lease):
            self.slot.queue.renew(self.lease.delivery, LEASE)
        if record.deadline:
            activity = index_entry.running(record, self.worked, self.progress, now, LEASE)
            deadline_index.write(self.slot.host.store, record.id, record.deadline, activity)


class Worker:
    """The worker's loop, a step at a time."""

    def __init__(self, world, vm):
        identity = Identity(vm.id, vm.type, vm.zone, vm.source == SPOT, "")
        recorder = Recorder(world.store, lambda: world.now, pool="p", host=vm.id)
        self.host = Host(None, identity, world.store, recorder, None, None, vm.slots)
        self.world, self.vm, self.schedule = world, vm, schedule_copy.ScheduleCopy(self.host, LEASE)
        self.read_at, self.sweep_at, self.queue_is_empty = 0, math.inf, False
        self.busy_at, self.longest_idle = world.now, 0
        """While there are deadlines. Without any, a hand-back idles spot until on-demand has drained."""

        class Stepped(Slot):
            def _run(self, lease, claim):
                vm.tasks.append(Attempt(world, self, lease, claim))

            def sweep(self):
                """It follows the attempt, which has only begun."""

        self.slot = Stepped(self.host, WORK, world.queue, MemoryQueue(), None, None, self.schedule, 0)

    def step(self):
        vm, now = self.vm, self.world.now
        if vm.reclaim_at or vm.state != "ready":
            self.host.draining.set()
        if now >= self.read_at:
            self.schedule._read()
            self.read_at = now + LEASE * (
                schedule_copy.READ_SHARE if self.schedule._stored else schedule_copy.QUIET_READ_SHARE
            )
        for attempt in list(vm.tasks):
            if ending := attempt.step(vm.reclaim_at):
                vm.tasks.remove(attempt)
                with attempt.running:
                    self.slot._conclude(attempt.lease, attempt.claim, ending, "")
                if not isinstance(attempt.lease, Lease):
                    Slot.sweep(self.slot)
                    self.sweep_at = now + LEASE + 1
        if now >= self.sweep_at and not self.host.draining.is_set():
            self.sweep_at = math.inf
            Slot.sweep(self.slot)
        for _ in range(_POLLS_A_STEP):
            if self.host.draining.is_set() or not self._poll(vm.slots - len(vm.tasks)):
                break
        if vm.tasks or not self.world.unfinished_deadlines:
            self.busy_at = now
        self.longest_idle = max(self.longest_idle, now - self.busy_at)

    def _poll(self, room):
        """Whether to go on at once. A receive that finds nothing takes a step."""
        if not room:
            self.queue_is_empty = False
            return False
        if task_id := self.schedule.next_to_claim(urgent_only=not self.queue_is_empty):
            self.slot.take(task_id)
            return True
        deliveries = self.world.queue.receive(room, LEASE, 0)
        for delivery in deliveries:
            self.slot.handle(delivery)
        self.queue_is_empty = not deliveries
        return bool(deliveries)


class WithDeadlines:
    """Goes before a cloud's world."""

    def __init__(self, seed=0, **settings):
        self.work, self.workers, self._boots = {}, {}, {}
        self.store, self.queue = HostBucket(self), MemoryQueue(lambda: self.now)
        super().__init__(seed, **{"checkpoint_seconds": 600, **settings})

    @property
    def slowest_boot_seconds(self):
        return self.boot_seconds * BOOT_SPREAD[1]

    @property
    def unfinished_deadlines(self):
        return any(each.due_at and not each.finished_at for each in self.work.values())

    def submit(self, seconds, stated=None, due_at=None, *, checkpoints=False, reports=False):
        work = Work(f"task-{len(self.work)}", seconds, due_at, checkpoints, reports)
        self.work[work.id] = work
        deadline = due_at and new_deadline(due_at, stated, checkpoints)
        with self._on_its_clock():
            client.submit(self.store, self.queue, [new_task("", work.id, deadline=deadline)])
        return work

    def run(self, minutes):
        with self._on_its_clock():
            super().run(minutes)

    def until(self, condition, minutes):
        with self._on_its_clock():
            return super().until(condition, minutes)

    def depth(self):
        depth = self.queue.depth()
        return depth.waiting, depth.in_flight

    @contextlib.contextmanager
    def _on_its_clock(self):
        with (
            mock.patch("time.time", lambda: self.now),
            mock.patch("time.monotonic", lambda: self.now),
            mock.patch.object(Window, "call", lambda window, action, stage: action()),
            mock.patch.object(Lease, "keep", lambda lease: None),
        ):
            yield

    def _boot_seconds(self, vm):
        if vm.id not in self._boots:
            self._boots[vm.id] = self.boot_seconds * self.random.uniform(*BOOT_SPREAD)
        return self._boots[vm.id]

    def _work(self, vm):
        if vm.state == "ready" and vm.id not in self.workers:
            self.workers[vm.id] = Worker(self, vm)
        if worker := self.workers.get(vm.id):
            worker.step()

    def _drop_tasks(self, vm):
        """Their leases run out."""


class AwsDeadlines(WithDeadlines, World):
    def depth(self):
        """The controller does not ask SQS for messages that were sent with a delay."""
        waiting, in_flight = super().depth()
        unseen = [each for each in self.queue._messages.values() if not each.receive_count]
        return waiting - sum(each.visible_at > self.now for each in unseen), in_flight


class WeightedDeadlines(AwsDeadlines):
    slots_by_type = (("m6i.large", 1), ("m6i.xlarge", 2))


class AzureDeadlines(WithDeadlines, AzureWorld):
    pass
