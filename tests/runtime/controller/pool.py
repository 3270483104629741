"""A pool on a simulated clock, whatever its cloud: a store, a queue, and hosts that boot and run tasks."""

import json
import random
from dataclasses import dataclass, field, replace

from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.controller.settings import SETTINGS_KEY, TIMEOUT_SECONDS
from spotwright_runtime.protocol import pool_store
from spotwright_runtime.protocol.formats import encode
from spotwright_sandbox.supply import RECLAIMED, TERMINATED

STEP = 5
START = 1_800_000_000
MINUTE = 60
SPOT, ON_DEMAND = "fleet", "group"
"""A machine's `source`. On Azure too they go by the names of AWS's two."""


class Crash(BaseException):
    """The controller's process ends between two calls."""


@dataclass
class Vm:
    id: str
    source: str
    type: str
    slots: int
    zone: str
    version: int
    launched_at: float
    state: str = "starting"
    tasks: list = field(default_factory=list)
    reclaim_at: float | None = None
    ended_at: float | None = None
    end_code: str = ""
    mute: bool = False
    standby: bool = False
    """Its group neither counts it nor checks its health."""
    stopped: bool = False
    reported: tuple = ("", 0)


class Pool:
    """Each cloud adds its machines, its timer, and the names that the shared scenarios use for its calls."""

    boot_seconds = 90
    task_seconds = (120, 600)
    STORE = QUEUE = ""

    def __init__(self, seed, waiting):
        self.random, self.now, self.waiting = random.Random(seed), START, waiting
        self.objects, self.vms, self.calls, self.summaries = {}, [], [], []
        self.looked_at = []
        """When each run began that saw the pool and did not crash."""
        self.killed_tasks = self.done = 0
        self.timer_at = START + MINUTE
        self.version, self.boots = 1, {}
        self.outages = set()
        """The services that do not answer."""
        self.waited, self.times_out_at = 0, None
        """The seconds of calls since the last step, and when the cloud ends the run in progress."""
        self.before_call = lambda action, request: None
        self.each_step = lambda: None

    @classmethod
    def full(cls, seed=0, **settings):
        """At full size under a backlog that never ends."""
        world = cls(seed, waiting=10**6, **{"base_slots": 2, **settings})
        world.until(lambda: world.working() >= world.settings.max_slots, 5)
        world.run(2)
        return world

    @property
    def largest(self):
        return max(self.settings.slots_by_type.values())

    def configure(self, **changes):
        self.settings = replace(self.settings, **changes)
        self.write(SETTINGS_KEY, self.settings)

    def write(self, key, record):
        self.objects[key] = (encode(record), self.now)

    def alive(self, source=None):
        return [vm for vm in self.vms if not vm.ended_at and source in (None, vm.source)]

    def slots(self, source=None):
        return sum(vm.slots for vm in self.alive(source) if vm.source != "scheduler")

    def working(self, source=None):
        return sum(vm.slots for vm in self.alive(source) if vm.state == "ready" and vm.source != "scheduler")

    @property
    def running(self):
        return sum(len(vm.tasks) for vm in self.alive())

    def events(self, kind):
        batches = [data for key, (data, _) in self.objects.items() if key.startswith("events/")]
        return [e for batch in batches for e in map(json.loads, batch.splitlines()) if e["kind"] == kind]

    def wait(self, seconds, side_by_side):
        """The world goes on while the controller waits for an answer."""
        if self.times_out_at is None:
            return
        self.waited += seconds
        while self.waited >= STEP and not side_by_side:
            self.waited -= STEP
            self.step()
        if self.now >= self.times_out_at:
            raise Crash

    def _controlled(self, run):
        began = self.now
        outer, self.times_out_at = (self.waited, self.times_out_at), self.now + TIMEOUT_SECONDS
        try:
            summary = run()
        except Crash:
            return None
        except CloudError:
            if self.outages:
                return None
            raise
        finally:
            self.waited, self.times_out_at = outer
        self.summaries.append(summary)
        self.looked_at += [began] if summary["status"] == "ok" else []
        return summary

    def depth(self):
        """The queue's messages: waiting, and in flight."""
        return self.waiting, self.running

    def _drop_tasks(self, vm):
        self.waiting += len(vm.tasks)

    def reclaim(self, vm):
        self._drop_tasks(vm)
        vm.ended_at, vm.end_code = self.now, RECLAIMED

    def terminate(self, vm):
        self.killed_tasks += len(vm.tasks)
        self._drop_tasks(vm)
        vm.ended_at, vm.end_code = self.now, TERMINATED

    def run(self, minutes):
        end = self.now + minutes * MINUTE
        while self.now < end:
            self._tick()

    def until(self, condition, minutes):
        """The seconds that it took."""
        start = self.now
        while not condition():
            assert self.now - start < minutes * MINUTE, f"not within {minutes} minutes: {self.summaries[-1]}"
            self._tick()
        return self.now - start

    def _tick(self):
        self.step()
        if self.now >= self.timer_at:
            self.timer_at = (self.now // MINUTE + 1) * MINUTE + self._start_up_seconds()
            self.control()

    def _start_up_seconds(self):
        return 0

    def _boot_seconds(self, vm):
        return self.boot_seconds

    def _work(self, vm):
        left = [end for end in vm.tasks if end > self.now]
        self.done, vm.tasks = self.done + len(vm.tasks) - len(left), left
        # Before it looks for a cordon, as a real host may.
        if vm.state == "ready" and not self.outages & {self.QUEUE, self.STORE}:
            while self.waiting and len(vm.tasks) < vm.slots and vm.source != "scheduler":
                self.waiting -= 1
                vm.tasks.append(self.now + self.random.uniform(*self.task_seconds))
        if vm.reclaim_at:
            self.waiting, vm.tasks = self.waiting + len(vm.tasks), []

    def _live(self, vm):
        if vm.reclaim_at and vm.reclaim_at <= self.now:
            self.reclaim(vm)
            return
        age, boot = self.now - vm.launched_at, self.boots.get(vm.version, "ready")
        if boot == "never reports" or age < 30 or vm.stopped:
            return
        if vm.state == "starting" and age >= self._boot_seconds(vm):
            vm.state = boot
        self._work(vm)
        if vm.state not in ("failed", "drained") and (
            vm.reclaim_at or (self.STORE not in self.outages and pool_store.cordon_key(vm.id) in self.objects)
        ):
            vm.state = "draining" if vm.tasks else "drained"
        due = self.now - vm.reported[1] >= pool_store.HEARTBEAT_SECONDS and vm.state not in (
            "failed",
            "drained",
        )
        if not vm.mute and self.STORE not in self.outages and (due or vm.reported[0] != vm.state):
            vm.reported = (vm.state, self.now)
            leaving = "interruption notice" if vm.reclaim_at else "cordoned"
            reason = {"starting": "", "ready": "", "failed": "the image cannot be pulled"}.get(
                vm.state, leaving
            )
            report = pool_store.HostReport(vm.id, vm.state, self.now, vm.slots, len(vm.tasks), reason)
            self.write(pool_store.report_key(vm.id), report)
