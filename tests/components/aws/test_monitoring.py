"""The declared alarms, held against the metrics that the real controllers print."""

import json

import pytest

from pulumi_spotwright.testing.aws import MockAccount
from spotwright.errors import ConfigError
from spotwright_runtime.ci.control.state_store import StateStore
from spotwright_runtime.ci.telemetry import publish_runners
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.controller import telemetry
from spotwright_runtime.controller.run import run_once
from spotwright_runtime.protocol.events import Event, Recorder
from spotwright_runtime.protocol.health import TAKEN_OVER, Tally
from spotwright_runtime.protocol.metrics import STACK_VARIABLE
from spotwright_sandbox import simulation
from tests.components.aws.cloudwatch import CloudWatch
from tests.components.aws.monitored import ALARM, STACK, TOPIC, alarms_of, stack_of
from tests.runtime.controller.fake_aws import Bucket, Client, refuse
from tests.runtime.controller.world import World

DASHBOARD = "aws:cloudwatch/dashboard:Dashboard"
FUNCTION = "aws:lambda/function:Function"


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    return stack_of(tmp_path_factory.mktemp("stack"))


@pytest.fixture
def cloudwatch(capsys):
    return CloudWatch(capsys)


def outputs(resource):
    return MockAccount("us-east-2").outputs(resource.type, resource.name, resource.inputs, None)


class Pool(World):
    """Its controller publishes, and its alarms are evaluated after every run."""

    def __init__(self, declared, cloudwatch, pool="p", **settings):
        super().__init__(pool=pool, **settings)
        self.cloudwatch, self.alarms = cloudwatch, alarms_of(declared, f"pools.{pool}")
        self.stack = declared.one(FUNCTION, f"{pool}-controller").inputs["environment"]["variables"][
            STACK_VARIABLE
        ]
        self.fired, self.down = set(), False
        self.recorder = Recorder(self, lambda: self.now, pool=pool)

    def put(self, key, data):
        self.objects[key] = (data, self.now)

    def control(self, event=None):
        def client(service, region):
            return Client(self, service)

        if not self.down:
            self.summaries.append(
                run_once(
                    Bucket(self),
                    "us-east-2",
                    event,
                    lambda: self.now,
                    client,
                    lambda _: self.step(),
                    self.stack,
                )
            )
        self.fired |= self.cloudwatch.firing(self.alarms, self.now)

    def ended(self, count, outcome, seconds):
        for _ in range(count):
            kind = "release" if outcome == "interrupted" else "finish"
            self.recorder.record(kind, outcome=outcome, seconds=seconds)
        self.recorder.flush()


@pytest.fixture
def pool(declared, cloudwatch):
    return Pool(declared, cloudwatch)


def test_an_idle_pool_raises_no_alarm_and_pays_for_one_metric(pool, cloudwatch):
    pool.run(2)
    cursor = pool.objects[telemetry.CURSOR_KEY]
    pool.run(40)
    assert (len(pool.alarms), pool.fired) == (8, set())
    assert [name for _, name, _ in cloudwatch.points] == ["Unfulfilled"]
    assert pool.objects[telemetry.CURSOR_KEY] == cursor


@pytest.mark.parametrize(
    ("endings", "fired"),
    [
        ([(1, "interrupted", 120), (1, "done", 180)], set()),
        ([(4, "interrupted", 3600)], set()),
        ([(5, "interrupted", 600), (100, "done", 1200)], set()),
        ([(3, "interrupted", 600), (3, "lost", 600), (40, "done", 1200)], {"interruptions"}),
        ([(10, "failed", 60), (15, "done", 60)], {"completion"}),
        ([(30, "interrupted", 60)], {"completion"}),
    ],
)
def test_a_figure_needs_evidence(pool, endings, fired):
    for ending in endings:
        pool.ended(*ending)
    pool.run(3)
    assert pool.fired == fired


@pytest.mark.parametrize(
    ("settings", "spot", "fired"),
    [
        ({"pool": "firm", "purchase": "on-demand"}, 10, set()),
        ({"base_slots": 8}, 10, set()),
        ({}, 8, set()),
        ({}, 2, {"on-demand-share"}),
        ({"pool": "cheap", "purchase": "spot"}, 2, {"unfulfilled"}),
    ],
)
def test_only_on_demand_that_nobody_chose_raises_an_alarm(declared, cloudwatch, settings, spot, fired):
    pool = Pool(declared, cloudwatch, waiting=10**6, **settings)
    pool.supply.limit(spot, "spot")
    pool.run(40)
    assert pool.fired == fired
    for name, source in (("SlotSeconds", None), ("OnDemandSlotSeconds", "group")):
        real = sum(vm.slots * (pool.now - vm.launched_at) for vm in pool.alive(source))
        assert cloudwatch.total(name) == pytest.approx(real, rel=0.03)


def test_a_halted_pool_and_a_silent_controller_raise_alarms(pool):
    pool.waiting, pool.boots = 5, {1: "failed"}
    pool.run(55)
    assert "has stopped" in pool.summaries[-1]["halted"]
    assert pool.fired == {"unfulfilled"}
    pool.down = True
    pool.run(14)
    assert "silent" not in pool.fired
    pool.run(2)
    assert "silent" in pool.fired


def test_late_rewritten_and_unreadable_objects_each_count_once(pool, cloudwatch, monkeypatch):
    monkeypatch.setattr(telemetry, "MOST_OBJECTS", 2)
    pool.ended(1, "done", 1)
    pool.run(20)
    slow_clock = Recorder(pool, lambda: pool.now - 890, pool="p")
    slow_clock.record("finish", outcome="done", seconds=10)
    slow_clock.flush()

    def arrives_and_fails(key, data):
        Pool.put(pool, key, data)
        raise CloudError("timed out")

    with monkeypatch.context() as patch:
        patch.setattr(pool, "put", arrives_and_fails)
        pool.ended(1, "done", 100)
    pool.run(4)
    pool.recorder.flush()
    pool.run(2)

    pool.down = True
    for _ in range(5):
        pool.ended(1, "done", 1000)
        pool.run(20)
    pool.down = False
    pool.before_call = lambda _, request: request.get("Key", "").endswith(".jsonl") and refuse("SlowDown")
    pool.run(2)
    assert cloudwatch.total("TaskSeconds") == 111
    pool.before_call = lambda *_: None
    pool.run(15)
    assert cloudwatch.total("TaskSeconds") == 5111
    assert json.loads(pool.objects[telemetry.CURSOR_KEY][0])["counted"] == []


def test_a_run_that_is_overtaken_sends_nothing_twice(pool, cloudwatch):
    pool.run(1)
    pool.ended(1, "done", 7)

    def overtake(_, request):
        if request.get("Key") == telemetry.CURSOR_KEY and "Body" in request:
            pool.before_call = lambda *_: None
            pool.control()

    pool.before_call = overtake
    pool.run(2)
    assert cloudwatch.total("TaskSeconds") == 7


def test_damaged_lines_are_named_and_the_rest_count(pool, cloudwatch, caplog):
    pool.ended(1, "done", 7)
    (key,) = (key for key in pool.objects if key.startswith("events/"))
    finish = b'{"version":1,"kind":"finish","outcome":"done","seconds":%s}\n'
    pool.put(key, b"\xff{\n[]\n" + finish % b"NaN" + finish % b'"7"' + pool.objects[key][0])
    pool.run(2)
    assert (cloudwatch.total("TaskSeconds"), cloudwatch.total("Ended")) == (7, 1)
    assert f"4 lines of {key}" in caplog.text


@pytest.mark.parametrize(
    ("policy", "sold_out", "fired"),
    [
        ({"purchase": "on-demand"}, None, set()),
        ({"purchase": "spot-with-fallback", "max_runners": 1}, None, set()),
        ({"purchase": "spot-with-fallback"}, "spot", {"on-demand-share"}),
        ({"purchase": "spot"}, "spot", {"unfulfilled"}),
    ],
)
def test_runners_raise_an_alarm_only_when_the_market_fails_them(
    declared, cloudwatch, policy, sold_out, fired
):
    world = simulation.World(simulation.rules(**policy))
    if sold_out:
        world.supply.limit(0, sold_out)
    world.push(*(simulation.job(f"test-{number}", minutes=32) for number in range(4)))
    alarms, ever, sent = alarms_of(declared, "github", "runners.gpu"), set(), 0

    def load():
        ledger = StateStore(world.table, print, world.clock)
        ledger.load()
        return ledger

    for _ in range(42):
        world.run(1)
        publish_runners(STACK, "github", world.events[sent:], load, world.clock.now, timed=True)
        sent = len(world.events)
        ever |= cloudwatch.firing(alarms, world.clock.now)
    assert ever == fired
    finished = sum(event.kind == "finish" for event in world.events)
    assert bool(finished) == (fired != {"unfulfilled"})
    assert cloudwatch.total("Completed", Runner="gpu") == finished
    assert cloudwatch.total("Completed", Repo="example-org/app") == finished
    for name, field in (("QueueSeconds", "queue_seconds"), ("BootSeconds", "boot_seconds")):
        recorded = sum(getattr(event, field) or 0 for event in world.events)
        assert cloudwatch.total(name, Runner="gpu") == pytest.approx(recorded, abs=0.1)
        assert bool(recorded) == bool(finished)


def test_each_attempt_counts_once():
    tally = Tally()
    for kind, fields in [
        ("finish", {"outcome": "lost", "seconds": 1800, "wasted_seconds": 60}),
        ("finish", {"outcome": "dead"}),
        ("finish", {"outcome": "cancelled", "seconds": 2000, "detail": TAKEN_OVER}),
        ("finish", {"outcome": "dead", "seconds": 900}),
        ("finish", {"outcome": "done", "seconds": 900}),
        ("end", {"market": "spot", "slots": 3, "seconds": 100}),
        ("end", {"market": "on-demand", "seconds": 100}),
        ("end", {"market": "on-demand", "slots": 0, "seconds": 500}),
    ]:
        tally.add(vars(Event(kind, 0, "p", **fields)))
    assert (tally.interruptions_per_100_task_hours, tally.completion, tally.on_demand_share) == (
        100,
        1 / 3,
        0.25,
    )
    assert (tally.dead, tally.wasted_seconds) == (2, 60)


def test_dead_letters_old_tasks_and_a_short_fleet_raise_alarms(declared, cloudwatch):
    def sqs(name, queue, value):
        queue = declared.one("aws:sqs/queue:Queue", queue)
        cloudwatch.put("AWS/SQS", name, {"QueueName": outputs(queue)["name"]}, 3600, value)

    sqs("ApproximateNumberOfMessagesVisible", "github-dead", 1)
    sqs("ApproximateNumberOfMessagesVisible", "p-dead", 1)
    sqs("ApproximateAgeOfOldestMessage", "p-tasks", 7 * 86400)
    sqs("ApproximateAgeOfOldestMessage", "firm-tasks", 9 * 86400)
    fleet = {"FleetRequestId": declared.one("aws:ec2/fleet:Fleet", "fixed").id}
    for at in range(60, 3601, 60):
        cloudwatch.put("AWS/EC2Spot", "PendingCapacity", fleet, at, 1)
    paths = ("github", "pools.p", "pools.firm", "pools.fixed")
    fired = [cloudwatch.firing(alarms_of(declared, path), 3600) - {"silent"} for path in paths]
    assert fired == [{"dead-letters"}, {"dead-letters"}, {"expiry"}, {"unfulfilled"}]


def test_alarms_notify_both_topics_and_every_store_keeps_events_as_long(declared):
    topic = declared.one("aws:sns/topic:Topic")
    assert "kmsMasterKeyId" not in topic.inputs
    assert declared.one("aws:sns/topicSubscription:TopicSubscription").inputs["endpoint"] == "a@example.com"
    assert {tuple(each.inputs["alarmActions"]) for each in declared.of_type(ALARM)} == {
        (TOPIC, outputs(topic)["arn"])
    }
    stores = declared.of_type("aws:s3/bucketLifecycleConfiguration:BucketLifecycleConfiguration")
    rules = [rule for store in stores for rule in store.inputs["rules"] if rule["id"] == "events"]
    assert [rule["expiration"]["days"] for rule in rules] == [30] * 4


def test_the_dashboard_shows_every_alarm_and_each_expression_has_its_terms(declared):
    widgets = json.loads(declared.one(DASHBOARD).inputs["dashboardBody"])["widgets"]
    assert set(widgets[0]["properties"]["alarms"]) == {
        outputs(each)["arn"] for each in declared.of_type(ALARM)
    }
    searches = 0
    for rows in (widget["properties"]["metrics"] for widget in widgets if widget["type"] == "metric"):
        ids = [row[-1]["id"] for row in rows if "id" in row[-1]]
        assert len(ids) == len(set(ids))
        assert all(len(row) % 2 == 1 for row in rows)
        for expression in (row[0]["expression"] for row in rows if len(row) == 1):
            if expression.startswith("SEARCH("):
                searches += f'{{Spotwright,Repo,Stack}} Stack="{STACK}"' in expression
            else:
                assert eval(expression, dict.fromkeys(ids, 1)) > 0
    assert searches == 3


def test_alerts_can_be_turned_off_and_a_distant_topic_is_refused(tmp_path):
    declared = stack_of(tmp_path, alerts={"enabled": False})
    assert not declared.of_type(ALARM) + declared.of_type(DASHBOARD)
    assert not any(STACK_VARIABLE in str(each.inputs) for each in declared.of_type(FUNCTION))
    with pytest.raises(ConfigError, match="its own region"):
        stack_of(tmp_path, alerts={"topic_arn": TOPIC.replace("us-east-2", "eu-west-1")})


def test_an_alarm_waits_for_its_own_controller_alone(declared):
    functions = {function.urn: function.name for function in declared.of_type(FUNCTION)}
    for alarm in declared.of_type(ALARM):
        section, name = alarm.name.removeprefix("alerts-").split(".")[:2]
        awaited = [functions[urn] for urn in alarm.options.depends_on if urn in functions]
        owner = name if section == "pools" else "github"
        assert [each.split("-")[0] for each in awaited] == ([] if owner == "fixed" else [owner]), alarm.name


def test_pools_that_list_no_types_share_one_lookup_of_offerings(declared):
    assert sum(call.token.endswith(":getInstanceTypeOfferings") for call in declared.calls) == 1
