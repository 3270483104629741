"""The declared alarms and the report, held against a simulated pool whose tasks have deadlines."""

import io

import pytest

from spotwright.report.build import build_report
from spotwright.report.history import History
from spotwright.report.lines import Reader
from spotwright.report.spend import Pricing
from spotwright_runtime.controller.run import run_once
from spotwright_runtime.controller.settings import TIMEOUT_SECONDS
from spotwright_runtime.protocol.controller_health import health_row
from tests.components.aws.cloudwatch import CloudWatch
from tests.components.aws.monitored import STACK, alarms_of, stack_of
from tests.runtime.controller.deadline_world import AwsDeadlines, AzureDeadlines
from tests.runtime.controller.fake_aws import Bucket, Client

HOUR = 3600
POOLS = {"spot-with-fallback": "p", "spot": "cheap"}
pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def alarms(tmp_path_factory):
    declared = stack_of(tmp_path_factory.mktemp("stack"))
    return {name: alarms_of(declared, f"pools.{name}") for name in POOLS.values()}


class OnAws(AwsDeadlines):
    def __init__(self, alarms, cloudwatch, purchase="spot-with-fallback"):
        self.alarms, self.cloudwatch, self.fired = alarms[POOLS[purchase]], cloudwatch, set()
        super().__init__(pool=POOLS[purchase], purchase=purchase)

    def control(self, event=None):
        def client(service, region):
            return Client(self, service)

        def run():
            clock, sleep = (lambda: self.now + self.waited), (lambda _: self._tick())
            return run_once(Bucket(self), "us-east-2", event, clock, client, sleep, STACK)

        summary = self._controlled(run)
        self.fired |= self.firing()
        return summary

    def firing(self):
        return self.cloudwatch.firing(self.alarms, self.now + TIMEOUT_SECONDS)


class OnAzure(AzureDeadlines):
    """No engine here runs KQL, so this reads the rows that the two rules would."""

    def firing(self, back=0):
        runs = self.summaries[: len(self.summaries) - back]
        rows = [health_row(0, each, 0) for each in runs[-30:] if each["status"] == "ok"]
        least = {
            "deadline": min((row["DeadlinesAtRisk"] for row in rows[-5:]), default=0),
            "unfulfilled": len(rows) == 30 and min(row["Unfulfilled"] for row in rows),
        }
        return {name for name, value in least.items() if value}

    @property
    def fired(self):
        return set().union(*map(self.firing, range(len(self.summaries))))


@pytest.fixture(params=["aws", "azure"])
def new_pool(request, alarms, capsys):
    return OnAzure if request.param == "azure" else lambda **keys: OnAws(alarms, CloudWatch(capsys), **keys)


def submit(pool, hours, due_in):
    return pool.submit(hours * HOUR, hours * HOUR, pool.now + due_in * HOUR, checkpoints=True, reports=True)


def test_waiting_with_slack_and_then_running_on_on_demand_raises_no_alarm(new_pool):
    pool = new_pool()
    pool.supply.limit(0, "spot")
    task = submit(pool, 1, due_in=2.5)
    pool.run(40)
    assert not pool.alive()
    pool.until(lambda: task.finished_at, 120)
    assert task.finished_at <= task.due_at and pool.fired == set()


@pytest.mark.parametrize("purchase", POOLS)
def test_the_alarm_comes_while_a_machine_would_still_be_in_time(new_pool, purchase):
    pool = new_pool(purchase=purchase)
    pool.supply.limit(0, "spot")
    pool.supply.limit(0, "on-demand")
    task = submit(pool, 2, due_in=3.5)
    pool.until(lambda: "deadline" in pool.firing(), 120)
    pool.run(10)  # Someone reads it, and gets the quota raised.
    pool.supply.restore()
    pool.until(lambda: task.finished_at, 180)
    assert task.finished_at <= task.due_at and "deadline" not in pool.firing()


def test_the_report_tells_what_the_pool_did(alarms, capsys):
    pool = OnAws(alarms, CloudWatch(capsys))
    pool.supply.limit(0, "spot")
    task = submit(pool, 3, due_in=4.5)
    pool.until(lambda: task.saved, 120)
    pool.supply.restore()
    pool.until(lambda: task.finished_at and not pool.alive(), 300)
    pool.run(2)
    for worker in pool.workers.values():
        worker.host.recorder.flush()
    stored = [(key, io.BytesIO(data)) for key, (data, _) in pool.objects.items() if key.startswith("events/")]
    reader = Reader()
    report = build_report("", History(reader.events(stored)), reader, Pricing(given={"*": (1, 0.25)}))
    [row] = report.deadlines
    assert (report.damaged, row.met, row.missed, row.moves, task.moves) == (0, 1, 0, 1, 1)
    assert row.on_demand_cost == pytest.approx(3, rel=0.03) and row.spend == pytest.approx(report.total.spend)
    assert 0 < row.saving < report.total.saving and report.total.interruptions == 0
