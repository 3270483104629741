"""Real workers under a schedule that the test writes in the controller's place."""

import copy
import json
import time
from collections import Counter
from dataclasses import replace

import pytest

from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.protocol import deadline_index, formats
from spotwright_runtime.protocol.health import Tally
from spotwright_runtime.protocol.schedule import HOLDS_SECONDS, SCHEDULE, Schedule, ScheduleEntry
from spotwright_runtime.tasks.record import Owner, read, write
from spotwright_runtime.tasks.task import TaskError, new_deadline, read_message
from spotwright_runtime.worker import duty, index_entry, move, schedule_copy
from tests.support.clouds import azurite_backend, moto_backend

DEADLINE = new_deadline(time.time() + 86_400, 600, True)
NOTE = 'echo "$SPOTWRIGHT_TASK_ID" >> "$DIR/runs"'
HOLD = f'{NOTE}; until [ -e "$DIR/go" ]; do sleep 0.02; done'
SAVE = 'echo saved > new; mv new "$SPOTWRIGHT_CHECKPOINT"'
READY = 'echo 1/4 > "$SPOTWRIGHT_PROGRESS"; : > "$SPOTWRIGHT_READY"'
SAVER = f"trap '{SAVE}' USR1; {READY}; {HOLD}"
RESUMER = 'cp "$SPOTWRIGHT_CHECKPOINT" "$SPOTWRIGHT_OUTPUT/resumed"'


@pytest.fixture(autouse=True)
def often(monkeypatch):
    for module, name in (
        (schedule_copy, "READ_SHARE"),
        (schedule_copy, "QUIET_READ_SHARE"),
        (index_entry, "WRITE_SHARE"),
    ):
        monkeypatch.setattr(module, name, 0.05 / 120)


def entry(task_id="t", spot=True, on_demand_from=None, **fields):
    return ScheduleEntry(task_id, DEADLINE, 0, "slack", spot, on_demand_from, **fields)


def schedule(pool, *listed, age=0, **fields):
    pool.store.put(SCHEDULE, formats.encode(Schedule(time.time() - age, listed, **fields)))


def runs(pool):
    return (pool.folder / "runs").read_text().split()


def go(pool):
    (pool.folder / "go").touch()


def activity(pool):
    return deadline_index.read(pool.store, "t", DEADLINE)


def finished(pool, task_id="t"):
    pool.until(lambda: pool.record(task_id).state in ("done", "dead"))
    return pool.record(task_id)


def counting(pool):
    store, calls = copy.copy(pool.store), Counter()
    for name in ("get", "put", "delete"):

        def call(key, *arguments, name=name, **options):
            calls[name, key] += 1
            return getattr(pool.store, name)(key, *arguments, **options)

        setattr(store, name, call)
    return store, calls


def hide_the_message(pool):
    [delivery] = pool.queue.receive(1, 600, 0)
    return delivery


def on_demand_run(pool, command=SAVER, **options):
    pool.submit(deadline=DEADLINE)
    schedule(pool, entry(on_demand_from=0, urgent=True))
    host = pool.start(command, spot=False, **options)
    pool.reached("runs")
    return host


def hand_back(pool):
    schedule(pool, entry(host="host-0", leave=True))


@pytest.mark.parametrize(
    "stated",
    ["soon", {}, {"due_at": 3600, "length_seconds": 1}, {"due_at": float("nan"), "length_seconds": 1}]
    + [{"due_at": 2e9, "length_seconds": length} for length in (0, True, "1", float("inf"))]
    + [{"due_at": 2e9, "length_seconds": 1, "checkpoints": "yes"}],
)
def test_a_bad_deadline_is_refused(stated):
    with pytest.raises(TaskError, match="give"):
        read_message(json.dumps({"spotwright": 1, "id": "t", "payload": "", "deadline": stated}), "message")


def test_a_pool_with_no_deadlines_reads_the_schedule_and_no_more(pool, monkeypatch):
    monkeypatch.setattr(schedule_copy, "QUIET_READ_SHARE", 1)
    store, calls = counting(pool)
    for task_id in "abc":
        pool.submit(task_id=task_id)
    pool.start(NOTE, store=store)
    pool.ended("c")
    others = {call: count for call, count in calls.items() if not call[1].startswith(("tasks/", "outputs/"))}
    assert others == {("get", SCHEDULE): 1}


def test_an_urgent_task_goes_ahead_of_the_backlog_and_one_with_slack_does_not(pool):
    pool.submit(task_id="backlog")
    for task_id in ("slack", "second", "first"):
        pool.submit(task_id=task_id, deadline=DEADLINE)
    schedule(pool, entry("first", urgent=True), entry("second", urgent=True), entry("slack"))
    pool.start(NOTE)
    pool.ended("slack")
    assert runs(pool) == ["first", "second", "backlog", "slack"]
    assert (pool.keys("deadlines/"), pool.dead_letters.bodies) == ([], [])
    assert [event.get("due_at") for event in pool.events("finish")].count(DEADLINE.due_at) == 3


def test_spent_messages_go_while_the_schedule_fills_every_slot(pool):
    for task_id in "ab":
        pool.submit(task_id=task_id, deadline=DEADLINE)
    schedule(pool, entry("a", urgent=True), entry("b", urgent=True))
    pool.start(f'[ "$SPOTWRIGHT_TASK_ID" = a ] || {{ {HOLD}; }}')
    pool.reached("runs")
    assert [read_message(body, "").id for body in pool.queue.bodies] == ["b"]


def test_a_cordoned_host_leaves_no_spent_message_behind_others(pool):
    pool.queue.send([f"backlog {number}" for number in range(12)])
    host = on_demand_run(pool, HOLD)
    host.draining.set()
    go(pool)
    host.result.result(60)
    assert (runs(pool), len(pool.queue.bodies), pool.queue.depth().waiting) == (["t"], 12, 12)


@pytest.mark.full
def test_a_spent_message_that_was_hidden_goes_though_no_slot_is_free(pool):
    pool.submit(deadline=DEADLINE)
    delivery = hide_the_message(pool)
    pool.submit(task_id="long")
    schedule(pool, entry(urgent=True))
    pool.start(f'[ "$SPOTWRIGHT_TASK_ID" = t ] || {{ {HOLD}; }}', lease_seconds=4)
    pool.reached("runs")
    pool.queue.renew(delivery, 0)
    pool.until(lambda: len(pool.queue.bodies) == 1)
    assert (pool.record().state, pool.record("long").state) == ("done", "running")


def test_a_deadline_that_rests_on_checkpoints_gets_them_in_any_pool(pool, monkeypatch):
    monkeypatch.setattr(deadline_index, "_CHECKPOINT_SECONDS", 0.1)
    on_demand_run(pool)
    assert pool.until(lambda: pool.record().checkpoint).progress == 0.25


def test_idle_slots_do_not_race_for_a_record(pool):
    pool.submit(deadline=DEADLINE)
    delivery, (store, calls) = hide_the_message(pool), counting(pool)
    schedule(pool, entry(urgent=True))
    for _ in range(3):
        pool.start(HOLD, slots=8, store=store)
    pool.reached("runs")
    pool.until(lambda: calls["get", SCHEDULE] > 15)
    assert calls["put", "tasks/t.json"] <= 3 and calls["get", "tasks/t.json"] <= 9
    go(pool)
    finished(pool)
    pool.queue.renew(delivery, 0)
    assert (pool.ended().attempts, runs(pool)) == (1, ["t"])


@pytest.mark.parametrize("then", ["allowed", "stale", "damaged", "spot"])
def test_on_demand_leaves_a_task_with_slack_alone_for_as_long_as_the_schedule_holds(pool, monkeypatch, then):
    monkeypatch.setattr("spotwright_runtime.protocol.schedule._UNSEEN_SECONDS", 0)
    pool.submit(deadline=DEADLINE)
    schedule(pool, entry())
    put_back, renew = [], pool.queue.renew
    pool.queue.renew = lambda delivery, seconds: put_back.append(seconds) or renew(delivery, 0.05)
    pool.start(NOTE, spot=False)
    pool.until(lambda: len(put_back) > 1)
    assert (set(put_back), pool.record().attempts) == ({60}, 0)
    assert [each.started for each in deadline_index.listed(pool.store)] == [False]
    if then == "spot":
        pool.start(NOTE)
    elif then == "damaged":
        pool.store.put(SCHEDULE, b"{")
    else:
        schedule(
            pool,
            entry(on_demand_from=0 if then == "allowed" else None),
            age=HOLDS_SECONDS * (then == "stale"),
        )
    assert pool.ended().state == "done"
    assert [event["host"] for event in pool.events("start")] == ["host-1" if then == "spot" else "host-0"]


def test_a_raw_message_gets_the_pools_deadline_and_is_indexed_even_if_it_is_declined(pool):
    pool.queue.send(["raw"])
    sent_at = time.time()
    pool.start(NOTE, spot=False, deadline_seconds=86_400, task_seconds=600, checkpoint_seconds=60)
    [indexed] = pool.until(lambda: list(deadline_index.listed(pool.store)))
    record = pool.record("message-1")
    assert (record.attempts, record.deadline, indexed.started) == (0, indexed.deadline, False)
    assert record.deadline == replace(DEADLINE, due_at=pytest.approx(sent_at + 86_400, abs=60))


def test_a_dead_hosts_task_is_claimed_by_its_record_and_retried_by_its_message(pool):
    pool.submit(deadline=DEADLINE)
    found, now = read(pool.store, "t"), time.time()
    owner = Owner("token", "gone", now - 100, now - 60, now - 1)
    write(pool.store, replace(found.record, state="running", owner=owner, attempts=1), found.etag)
    schedule(pool, entry(urgent=True))
    pool.start("exit 3", max_attempts=2)
    record = pool.ended()
    assert (record.state, record.lost, record.failed, pool.keys("deadlines/")) == ("dead", 1, 2, [])
    assert [read_message(body, "").deadline for body in pool.dead_letters.bodies] == [DEADLINE]
    assert [event["due_at"] for event in pool.events("finish")] == [DEADLINE.due_at] * 3


@pytest.mark.full
def test_a_release_that_cannot_be_recorded_travels_in_a_message(pool):
    store = copy.copy(pool.store)
    host = on_demand_run(pool, HOLD, store=store)
    hide_the_message(pool)
    store.put = lambda *_, **__: pool.unhang.wait()
    pool.notice(host, 1)
    host.result.result(60)
    pool.start(NOTE)
    record = finished(pool)
    assert (record.state, record.interrupted, record.lost) == ("done", 1, 0)


def test_a_task_that_an_old_host_rewrote_waits_for_the_message_that_has_its_time_out(pool):
    pool.submit(deadline=DEADLINE, timeout_seconds=900)
    found = read(pool.store, "t")
    write(pool.store, replace(found.record, deadline=None, timeout_seconds=None), found.etag)
    schedule(pool, entry(urgent=True))
    pool.start(NOTE)
    record = pool.ended()
    assert (record.deadline, record.timeout_seconds) == (DEADLINE, 900)


@pytest.mark.full
def test_a_task_claimed_by_its_record_can_be_cancelled_and_forgotten(pool):
    host = on_demand_run(pool, HOLD, lease_seconds=12)
    delivery = hide_the_message(pool)
    assert pool.cancel().cancelled == ["t"]
    pool.until(lambda: not host.busy)
    assert pool.forget().forgotten == ["t"]
    pool.queue.renew(delivery, 0)
    pool.idle()
    assert (runs(pool), pool.record(), pool.keys("deadlines/"), pool.dead_letters.bodies) == (
        ["t"],
        None,
        [],
        [],
    )


def test_the_index_shows_live_and_saved_progress_across_attempts(pool):
    later = f'{READY}; {SAVE}; sleep 0.5; echo 0.5 > "$SPOTWRIGHT_PROGRESS"; {HOLD}'
    host = on_demand_run(pool, later)
    pool.until(lambda: activity(pool) and activity(pool).progress == 0.5)
    live = activity(pool)
    assert (live.host, live.market, live.has_checkpoint) == ("host-0", "on-demand", False)
    pool.notice(host, 0.5)
    host.result.result(60)
    rest = activity(pool)
    assert (rest.host, rest.progress, rest.saved_progress) == (None, 0.25, 0.25)
    assert 0 <= rest.worked_seconds == rest.saved_seconds < live.worked_seconds
    pool.start(HOLD)
    pool.until(lambda: activity(pool).worked_seconds > rest.saved_seconds)
    assert (activity(pool).host, activity(pool).progress) == ("host-1", 0.25)


def test_an_index_that_cannot_be_written_fails_no_task(pool):
    def put(key, data, **conditions):
        if key.startswith("deadlines/"):
            raise CloudError("denied", status=403)
        return pool.store.put(key, data, **conditions)

    store = copy.copy(pool.store)
    store.put = put
    on_demand_run(pool, NOTE, store=store)
    assert pool.ended().state == "done"


@pytest.mark.parametrize("handler", [SAVE, f"{SAVE}; exit 1"], ids=["carries on", "stops"])
def test_a_move_keeps_the_work_and_counts_against_nothing(pool, handler):
    on_demand_run(pool, f"trap '{handler}' USR1; {READY}; {HOLD}", max_attempts=1)
    hide_the_message(pool)
    pool.start(RESUMER)
    hand_back(pool)
    record = finished(pool)
    assert (record.state, record.attempts, record.interrupted, record.failed) == ("done", 2, 0, 0)
    assert pool.output("resumed") == "saved\n"
    [moved], tally = pool.events("release"), Tally()
    assert (moved["outcome"], moved["host"], moved["due_at"]) == ("moved", "host-0", DEADLINE.due_at)
    tally.add(moved)
    assert tally == Tally(task_seconds=moved["seconds"])


@pytest.mark.parametrize("fault", ["deaf", "upload"])
def test_a_task_with_no_new_checkpoint_stays_where_it_is(pool, monkeypatch, fault):
    def upload(key, source, **conditions):
        if key.startswith("checkpoints/"):
            raise CloudError("denied", status=403)
        pool.store.upload(key, source, **conditions)

    monkeypatch.setattr(move, "_SAVE_WITHIN", 0.5 / 120)
    store = copy.copy(pool.store)
    if fault == "upload":
        store.upload = upload
    # The deaf one has an older checkpoint, which must not pass for the answer.
    on_demand_run(
        pool,
        SAVER if fault == "upload" else f"{SAVE}; trap '' USR1; {READY}; {HOLD}",
        store=store,
        checkpoint_seconds=0.1,
    )
    hand_back(pool)
    pool.until(lambda: activity(pool) and activity(pool).stays)
    go(pool)
    assert (finished(pool).state, runs(pool)) == ("done", ["t"])


def test_a_move_that_is_withdrawn_kills_nothing(pool):
    store, calls = counting(pool)
    wait = 'touch "$DIR/asked"; until [ -e "$DIR/save" ]; do sleep 0.02; done'
    on_demand_run(pool, f"trap '{wait}; {SAVE}' USR1; {READY}; {HOLD}", store=store)
    hand_back(pool)
    pool.reached("asked")
    schedule(pool, entry(host="host-0"))
    reads = calls["get", SCHEDULE]
    pool.until(lambda: calls["get", SCHEDULE] > reads + 1)
    (pool.folder / "save").touch()
    pool.until(
        lambda: (
            activity(pool).has_checkpoint
            and activity(pool).worked_seconds > activity(pool).saved_seconds + 0.6
        )
    )
    go(pool)
    assert (finished(pool).state, runs(pool)) == ("done", ["t"])


def test_a_task_with_no_deadline_gives_way_and_resumes(pool):
    pool.submit(task_id="plain")
    once = f'[ "$SPOTWRIGHT_TASK_ID$SPOTWRIGHT_ATTEMPT" = plain1 ] || touch "$DIR/go"; {SAVER}'
    pool.start(once, checkpoint_seconds=0.1)
    pool.until(lambda: pool.record("plain").checkpoint)
    pool.submit(deadline=DEADLINE)
    schedule(pool, entry(urgent=True), make_room=("host-0",))
    assert (pool.ended("plain").interrupted, runs(pool)) == (0, ["plain", "t", "plain"])


@pytest.mark.full
@pytest.mark.parametrize("start", [moto_backend, azurite_backend], ids=["moto", "azurite"])
def test_a_task_moves_on_each_clouds_store_and_queue(pool, monkeypatch, start):
    monkeypatch.setattr(duty, "POLL_SECONDS", 1)
    monkeypatch.setattr(schedule_copy, "READ_SHARE", 1 / 24)
    monkeypatch.setattr(index_entry, "WRITE_SHARE", 1 / 3)
    with start() as backend:
        addresses, cloud = backend.new_pool(), backend.cloud
        pool.store, pool.queue = cloud.store(addresses.store_url), cloud.queue(addresses.queue_url)
        try:
            on_demand_run(pool, lease_seconds=6)
            assert pool.until(lambda: activity(pool)).market == "on-demand"
            hand_back(pool)
            assert (
                pool.until(lambda: pool.record().state == "waiting" and activity(pool).saved_progress) == 0.25
            )
            pool.start(RESUMER, lease_seconds=6)
            pool.until(lambda: not any(vars(pool.queue.depth()).values()))
            assert (pool.record().attempts, pool.output("resumed"), pool.keys("deadlines/")) == (
                2,
                "saved\n",
                [],
            )
        finally:
            pool.close()


def test_a_host_that_may_not_read_the_schedule_runs_its_tasks(pool):
    store, denied = copy.copy(pool.store), []

    def get(key, *arguments):
        if key == SCHEDULE:
            denied.append(key)
            raise CloudError("denied", status=403)
        return pool.store.get(key, *arguments)

    store.get = get
    pool.submit()
    go(pool)
    pool.start(HOLD, store=store)
    assert finished(pool).state == "done" and denied
