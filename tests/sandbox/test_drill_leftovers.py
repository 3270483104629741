import pytest

from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.tasks import client
from spotwright_runtime.tasks.record import checkpoint_prefix
from spotwright_runtime.tasks.task import new_deadline, new_task
from spotwright_sandbox.drills.leftovers import withdraw

CHECKPOINT = checkpoint_prefix("drill-0a1b2c-1") + "1"


@pytest.fixture
def cut_short(moto):
    """A pool with two of a drill's tasks, one of them leased and checkpointed."""
    pool = moto.new_pool()
    store, queue = moto.cloud.store(pool.store_url), moto.cloud.queue(pool.queue_url)
    due = new_task("x", "drill-0a1b2c-2", deadline=new_deadline(2 * 10**9, 60))
    client.submit(store, queue, [new_task("x", "drill-0a1b2c-1"), due])
    assert queue.receive(1, 600, 1)
    store.put(CHECKPOINT, b"7")
    return store, queue, lambda: moto.client("sqs").purge_queue(QueueUrl=pool.queue_url)


def held(store, queue):
    depth = queue.depth()
    return client.summary(store).total, depth.waiting + depth.in_flight, store.exists(CHECKPOINT)


def test_a_drills_unfinished_tasks_are_taken_back(cut_short):
    store, queue, purge = cut_short
    withdraw(store, queue, purge)
    assert held(store, queue) == (0, 0, False)
    assert not list(deadline_index.listed(store))


def test_a_users_task_is_never_purged(cut_short):
    store, queue, purge = cut_short
    client.submit(store, queue, [new_task("x", "drill-core-7")])
    withdraw(store, queue, purge)
    assert held(store, queue) == (3, 3, True)


def test_nor_is_a_message_with_no_record(cut_short):
    store, queue, purge = cut_short
    queue.send(["mine"])
    withdraw(store, queue, purge)
    assert held(store, queue) == (2, 3, True)
