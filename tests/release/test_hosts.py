"""A host that runs the release's own bundle, beside today's hosts and today's client."""

import time

import pytest

from spotwright.delivery.bundles import host_bundle
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.tasks import cancel, client, logs
from spotwright_runtime.tasks.task import Envelope, new_deadline, new_task
from tests.support.chaos import rig
from tests.support.clouds import azurite_backend, moto_backend
from tests.support.release import Release
from tests.support.waiting import wait_for

BUNDLE = """
import pathlib, sys
from spotwright.delivery.bundles import host_bundle
pathlib.Path(sys.argv[1]).write_bytes(host_bundle().data)
"""


@pytest.fixture(scope="module")
def released_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    Release.unpack(folder).python("-c", BUNDLE, folder / "bundle")
    return (folder / "bundle").read_bytes()


@pytest.mark.full
@pytest.mark.parametrize("start", [moto_backend, azurite_backend], ids=["moto", "azurite"])
def test_released_and_new_hosts_share_a_pool(start, released_bundle, tmp_path):
    with start() as backend, rig(backend, tmp_path / "pool", 2, lease_seconds=5) as pool:
        store, queue = pool.store, pool.queue

        def started(count):
            wait_for(lambda: len(pool.starts()) == count, pool.starts)

        def drained():
            wait_for(lambda: not any(vars(queue.depth()).values()), queue.depth, pause=0.2)

        pool.deploy(released_bundle)
        old = pool.start_host()
        deadline = new_deadline(time.time() + 86_400, 600, True)
        client.submit(store, queue, [new_task("saves never\n", "moves", 900, deadline)])
        client.submit(store, queue, [new_task("held never\n", "stops")])
        started(2)
        assert client.find(store, "moves").deadline is None

        assert cancel.cancel(store, queue, ["stops"]).cancelled == ["stops"]
        assert cancel.forget(store, pool.dead_letters, ["stops"]).active == ["stops"]
        cancelled = client.find(store, "stops")
        # Its gate never opens, so only a kill frees the slot for these.
        queue.send([Envelope("stops", "held never\n").body()])
        client.submit(store, queue, [new_task("quick never\n", "next")])
        wait_for(lambda: client.find(store, "next").state == "done", old.log_path.read_text, pause=0.2)
        wait_for(lambda: sum(filter(None, vars(queue.depth()).values())) == 1, queue.depth, pause=0.2)

        pool.deploy(host_bundle(backend.name, "work").data)
        new = pool.start_host()
        old.metadata.notice(seconds=30)
        drained()

        assert [root for task_id, root in pool.starts() if task_id == "moves"] == [
            str(old.root),
            str(new.root),
        ]
        moved = client.find(store, "moves")
        assert (moved.state, moved.interrupted, moved.timeout_seconds) == ("done", 1, 900)
        assert moved.deadline == deadline and not any(deadline_index.listed(store))
        assert logs.attempts(store, "moves") == [2] and logs.attempts(store, "stops") == []
        assert b"".join(part.data for part in logs.read(store, "moves", 2)) == b"starting moves\n"
        assert client.find(store, "stops") == cancelled and len(pool.starts()) == 4
        assert [entry.key for entry in store.entries("outputs/")] == ["outputs/moves.tar", "outputs/next.tar"]
        assert pool.dead_letters.depth().waiting == 0
        assert cancel.forget(store, pool.dead_letters, ["moves", "next"]).forgotten == ["moves", "next"]
        assert not any(store.entries("outputs/")) and not any(store.entries(logs.LOGS))
