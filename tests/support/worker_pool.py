import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from spotwright_runtime.host.context import Host, Identity
from spotwright_runtime.protocol.events import Recorder
from spotwright_runtime.protocol.host_settings import HostSettings, WorkSettings
from spotwright_runtime.protocol.notice import Notice
from spotwright_runtime.tasks import cancel, client, logs
from spotwright_runtime.tasks.task import new_task
from spotwright_runtime.worker import duty
from tests.support.memory import MemoryQueue, MemoryStore
from tests.support.waiting import wait_for


class Pool:
    """Real workers and real task processes, with the queue and the store in memory."""

    def __init__(self, folder):
        self.folder = folder
        self.store, self.queue, self.dead_letters = MemoryStore(), MemoryQueue(), MemoryQueue()
        self.hosts, self.unhang, self._threads = [], threading.Event(), ThreadPoolExecutor(8)

    def start(self, command, *, slots=1, store=None, secrets=None, image=None, spot=True, **work):
        name, secrets = f"host-{len(self.hosts)}", secrets or {}
        command = ("sh", "-c", command) if isinstance(command, str) else tuple(map(str, command))
        work = WorkSettings("", "", **{"retry_seconds": 0, **work})
        settings = HostSettings("pool", "aws", "", "work", "", "", image, command, secrets=secrets, work=work)
        identity, recorder = (
            Identity(name, "local", "a", spot, ""),
            Recorder(self.store, pool="pool", host=name),
        )
        host = Host(settings, identity, store or self.store, recorder, self.folder, self.folder / name, slots)
        host.env = {"DIR": str(self.folder), **secrets}
        host.result = self._threads.submit(duty.Worker(host, work, self.queue, self.dead_letters).run)
        self.hosts.append(host)
        return host

    def submit(self, payload="payload", task_id="t", **stated):
        client.submit(self.store, self.queue, [new_task(payload, task_id, **stated)])

    def cancel(self, *ids):
        return cancel.cancel(self.store, self.queue, ids or ["t"])

    def forget(self, *ids):
        return cancel.forget(self.store, self.dead_letters, ids or ["t"])

    def log(self, attempt=1, task_id="t"):
        return b"".join(part.data for part in logs.read(self.store, task_id, attempt))

    def idle(self):
        self.until(lambda: not self.queue.bodies and not any(host.busy for host in self.hosts))

    def notice(self, host, seconds=120):
        host.receive(Notice("terminate", time.time() + seconds, time.time()))

    def until(self, condition):
        return wait_for(condition, self.record, pause=0.01)

    def record(self, task_id="t"):
        return client.find(self.store, task_id)

    def ended(self, task_id="t"):
        self.until(lambda: self.record(task_id) and self.record(task_id).state in ("done", "dead"))
        self.idle()
        return self.record(task_id)

    def reached(self, name):
        self.until((self.folder / name).exists)

    def output(self, name, task_id="t"):
        assert client.fetch_output(self.store, task_id, self.folder / f"output-{task_id}")
        return (self.folder / f"output-{task_id}" / name).read_text()

    def keys(self, prefix):
        return [entry.key for entry in self.store.entries(prefix)]

    def events(self, kind):
        for host in self.hosts:
            host.recorder.flush()
        lines = [line for key in self.keys("events/") for line in self.store.get(key).data.splitlines()]
        return sorted((e for e in map(json.loads, lines) if e["kind"] == kind), key=lambda event: event["at"])

    def close(self):
        self.unhang.set()
        for host in self.hosts:
            self.notice(host, 0)
        self._threads.shutdown()
