"""Takes tasks from the pool's schedule and queue, one for each free slot, until the host drains."""

import contextlib
import logging
import math
import os
import shutil
import threading
import time
from functools import partial
from typing import Callable, Optional

from spotwright_runtime.cloud.connect import Cloud
from spotwright_runtime.cloud.ports import CloudError, Delivery, Queue
from spotwright_runtime.host.context import Host, HostFault, fault_from
from spotwright_runtime.host.process import container_engine
from spotwright_runtime.protocol.host_settings import WorkSettings
from spotwright_runtime.worker.disk import LOOK_SECONDS, Disk
from spotwright_runtime.worker.lease import Lease
from spotwright_runtime.worker.notice_deadlines import PATIENCE_SECONDS, RELEASING, Window
from spotwright_runtime.worker.schedule_copy import ScheduleCopy
from spotwright_runtime.worker.slot import MESSAGES_A_CALL, Slot
from spotwright_runtime.worker.workspace import remove_tree

log = logging.getLogger(__name__)

POLL_SECONDS = 5  # Short, because a poll cannot be called back, and Azure gives 30 seconds in all.
FULL_DISK_SECONDS = 60  # A file system or Docker may take a while to give space back.


def run(host: Host) -> None:
    settings = host.settings
    if settings.work is None:
        raise HostFault("the host's settings have no `work`")
    cloud = Cloud(settings.cloud, settings.region, settings.client_id)
    queue, dead_letter_queue = map(
        cloud.queue, (settings.work.queue_url, settings.work.dead_letter_queue_url)
    )
    Worker(host, settings.work, queue, dead_letter_queue).run()


class Worker:
    def __init__(self, host: Host, work: WorkSettings, queue: Queue, dead_letter_queue: Queue) -> None:
        self._host, self._work, self._queue = host, work, queue
        self._folder = host.scratch_dir.resolve() / "tasks"
        remove_tree(self._folder)  # A worker that crashed leaves its files.
        with contextlib.suppress(OSError):  # The first task reports it.
            self._folder.mkdir(parents=True)
        self._disk = Disk(self._folder.parent, host.slots)
        self._schedule = ScheduleCopy(host, work.lease_seconds)
        self._free = [
            Slot(host, work, queue, dead_letter_queue, self._folder, self._disk, self._schedule, n)
            for n in range(host.slots)
        ]
        self._sweep, self._sweep_at = self._free[0].sweep, math.inf
        self._has_worked = False
        self._changed = threading.Condition()
        self._fault: Optional[HostFault] = None

    def run(self) -> None:
        """Returns once every task has ended or been released."""
        _check_command(self._host)
        ended = threading.Event()
        threading.Thread(target=self._disk.watch, args=(ended,), name="disk", daemon=True).start()
        try:
            self._schedule.follow(ended)
            self._poll()
        finally:
            with self._changed:
                self._changed.wait_for(lambda: len(self._free) == self._host.slots)
            ended.set()
        if self._fault:
            raise self._fault

    @property
    def _stopping(self) -> bool:
        return self._host.draining.is_set() or self._fault is not None

    def _poll(self) -> None:
        pause, worked_at, queue_is_empty = 0.1, time.monotonic(), False
        while not self._stopping:
            self._sweep_if_due()
            with self._changed:
                if not self._changed.wait_for(lambda: self._free, 0.5) or self._stopping:
                    worked_at, queue_is_empty = time.monotonic(), False
                    continue
                room = min(len(self._free), MESSAGES_A_CALL)
            if not self._disk.takes_tasks():
                self._wait_for_room()
                worked_at = time.monotonic()
                continue
            if self._take_from_schedule(urgent_only=not queue_is_empty):
                worked_at = time.monotonic()
                continue
            try:
                deliveries = self._queue.receive(room, self._work.lease_seconds, POLL_SECONDS)
            except CloudError as error:
                log.warning("Could not read the queue: %s", error)
                if time.monotonic() - worked_at > PATIENCE_SECONDS:
                    raise fault_from("cannot read the pool's queue", error) from None
                self._host.draining.wait(pause)
                pause = min(2 * pause, 10)
                continue
            pause, worked_at = 0.1, time.monotonic()
            for delivery in deliveries:
                self._start(f"message {delivery.message_id}", partial(self._handle, delivery=delivery))
            queue_is_empty = not deliveries

    def _take_from_schedule(self, urgent_only: bool) -> bool:
        task_id = None if self._stopping else self._schedule.next_to_claim(urgent_only)
        if task_id:
            self._start(f"task {task_id}", partial(self._take, task_id=task_id))
        return task_id is not None

    def _take(self, slot: Slot, task_id: str) -> None:
        slot.take(task_id)
        # Its message may be hidden for a lease yet, and by then no slot may be free to receive it.
        self._sweep_at = time.monotonic() + self._work.lease_seconds + 1

    def _sweep_if_due(self) -> None:
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = math.inf
            with contextlib.suppress(CloudError):
                self._sweep()

    def _start(self, what: str, job: Callable[[Slot], None]) -> None:
        with self._changed:
            slot = self._free.pop()
            self._host.busy += 1
            self._has_worked = True
        threading.Thread(target=self._occupy, args=(slot, what, job), daemon=True).start()

    def _wait_for_room(self) -> None:
        """Tasks stay in the queue meanwhile, where other hosts can take them."""
        idle_since = time.monotonic()
        while not self._disk.takes_tasks() and not self._stopping:
            if self._host.busy:
                idle_since = time.monotonic()
            elif time.monotonic() - idle_since >= FULL_DISK_SECONDS:
                reason = "files outside tasks' folders fill the disk. Raise `disk_gib`, or use scratch"
                if not self._has_worked:
                    raise HostFault(reason)
                # A task left files outside its folders. Failed hosts would halt the pool for that.
                log.error("Draining, to be replaced: %s", reason)
                self._host.draining.set()
            self._host.draining.wait(LOOK_SECONDS)

    def _handle(self, slot: Slot, delivery: Delivery) -> None:
        if self._stopping:  # It came with a poll that was already in flight.
            lease = Lease(self._queue, delivery, self._work.lease_seconds)
            Window(self._host).call(lease.put_back, RELEASING)
        else:
            slot.handle(delivery)

    def _occupy(self, slot: Slot, what: str, job: Callable[[Slot], None]) -> None:
        try:
            job(slot)
        except CloudError as error:
            log.warning("Leaving %s, which comes back when its lease ends: %s", what, error)
        except HostFault as fault:
            self._fault = self._fault or fault
        except Exception as error:
            log.exception("The worker broke on %s", what)
            self._fault = self._fault or HostFault(f"the worker broke: {error!r}")
        finally:
            with self._changed:
                self._free.append(slot)
                self._host.busy -= 1
                self._changed.notify_all()


def _check_command(host: Host) -> None:
    """Otherwise every task in the queue would fail with status 127."""
    command = host.settings.command
    if host.settings.image and container_engine():
        return
    program = command[0] if command else ""
    relative = "/" in program and not program.startswith("/")
    if relative or not shutil.which(program, path=host.env.get("PATH", os.environ.get("PATH"))):
        raise HostFault(f"cannot find the command {program!r}: give a program on PATH, or its absolute path")
