from dataclasses import replace

import boto3
import pytest

from spotwright_runtime.ci.aws.machines import Ec2Machines, refusal
from spotwright_runtime.ci.aws.registrations import SsmRegistrations
from spotwright_runtime.ci.aws.table import DynamoTable
from spotwright_runtime.ci.registration import HOST_TAG, OWNER_TAG, Registration
from spotwright_runtime.ci.settings import Placement, RunnerSettings
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.functions.clients import connect
from spotwright_runtime.protocol.formats import decode
from tests.runtime.ci.aws.account import REGION
from tests.support.scripted import HANG_UP, Reply, scripted_server

TWO = (Placement("g6.xlarge", "a", "subnet-a", 4), Placement("g6.xlarge", "b", "subnet-b", 4))


@pytest.fixture
def machines(account, stack):
    return Ec2Machines(account.ec2, account.ec2, stack.name)


@pytest.fixture
def launch(account, stack, machines):
    def launch(token, market="spot", ladder=account.runner.ladder, count=1):
        return machines.launch(account.runner, ladder, market, stack.name + token, {"run": "7"}, count)

    return launch


@pytest.fixture
def scripted(monkeypatch):
    """Launches through the client that the function would use, and gives the result and the calls made."""
    with scripted_server() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        ec2 = connect(boto3.client, "ec2", REGION, attempts=1)

        def launch(reply):
            server.script(reply)
            runner = RunnerSettings("lt-1", "1", True, TWO)
            return Ec2Machines(None, ec2, "ours").launch(runner, TWO, "spot", "token", {}), server.seen

        yield launch


def raised(status, code):
    return Reply(
        status,
        f"<Response><Errors><Error><Code>{code}</Code><Message>why</Message></Error></Errors></Response>",
    )


def test_a_refusal_goes_by_its_code_whatever_the_message_says():
    assert refusal("Unsupported", "insufficient quota").kind == "configuration"


def test_a_launch_climbs_the_ladder_and_tags_what_it_makes(account, stack, machines, launch):
    account.market.limit(machine_type="c6i.large")
    ladder = account.runner.ladder[1::-1] + account.runner.ladder[:1:-1]
    launched = launch("a", ladder=ladder)
    assert [(where, why.kind) for where, why in launched.refusals] == [
        (each, "capacity") for each in ladder[:2]
    ]
    (listed,) = machines.owned()
    for machine in (launched.machine, listed):
        assert (machine.machine_type, machine.zone, machine.market) == ("c5.large", REGION + "b", "spot")
    assert listed.id == launched.machine.id
    assert listed.tags.items() >= {(OWNER_TAG, stack.name), ("run", "7")}
    filters = [{"Name": "value", "Values": [stack.name]}]
    tagged = {
        tag["ResourceId"].partition("-")[0] for tag in account.ec2.describe_tags(Filters=filters)["Tags"]
    }
    assert tagged == {"fleet", "i", "vol"}


def test_one_fleet_buys_several_machines_and_a_repeat_gives_the_same(machines, launch):
    first, again = ({each.id for each in launch("a", count=3).machines} for _ in range(2))
    assert len(first) == 3
    assert first == again == {each.id for each in machines.owned()}


def test_a_token_buys_one_machine_however_long_it_is(machines, launch):
    assert launch("é" * 100).machine.id == launch("é" * 100).machine.id
    assert launch("é" * 100, "on-demand").machine is None
    assert len(list(machines.owned())) == 1


def test_a_quota_is_not_a_lack_of_capacity_and_binds_one_market(account, launch):
    account.market.quota("spot", 0)
    refused = launch("a", ladder=account.runner.ladder * 2)
    assert (refused.machine, [why.kind for _, why in refused.refusals]) == (None, ["quota"] * 4)
    assert launch("b", "on-demand").machine.market == "on-demand"


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (500, "InsufficientInstanceCapacity", "capacity"),
        (503, "RequestLimitExceeded", "throttle"),
        (403, "UnauthorizedOperation", "configuration"),
        (400, "SomethingNew", "unknown"),
    ],
)
def test_a_raised_refusal_stands_for_each_placement_and_is_not_retried(scripted, status, code, kind):
    launched, calls = scripted(raised(status, code))
    assert [(where, *vars(why).values()) for where, why in launched.refusals] == [
        (where, kind, code, "why") for where in TWO
    ]
    assert len(calls) == 1


@pytest.mark.parametrize("reply", [HANG_UP, raised(500, "InternalError")])
def test_a_launch_that_may_have_happened_is_no_refusal(scripted, reply):
    with pytest.raises(CloudError, match="ec2:CreateFleet"):
        scripted(reply)


def test_errors_that_name_no_pool_or_are_missing_still_cover_every_placement(scripted):
    zone = "<overrides><availabilityZone>b</availabilityZone></overrides>"
    named = f"<launchTemplateAndOverrides>{zone}</launchTemplateAndOverrides>"
    errors = f"<item><errorCode>Odd</errorCode></item><item>{named}<errorCode>Unsupported</errorCode></item>"
    launched, _ = scripted(Reply(200, f"<Reply><errorSet>{errors}</errorSet></Reply>"))
    assert [why.code for _, why in launched.refusals] == ["Odd", "Unsupported"]
    launched, _ = scripted(Reply(200, "<Reply/>"))
    assert [why.kind for _, why in launched.refusals] == ["unknown"] * 2


def test_every_page_is_listed_with_why_machines_ended(account, machines, launch, monkeypatch):
    monkeypatch.setattr("spotwright_runtime.functions.ec2._PAGE_SIZE", 5)
    ids = [launch(str(number)).machine.id for number in range(6)]
    account.market.reclaim(ids[0])
    listed = {machine.id: machine for machine in machines.owned()}
    assert set(listed) == set(ids)
    assert (listed[ids[0]].alive, listed[ids[0]].end_code) == (False, "Server.SpotInstanceTermination")
    assert set(machines.remaining()) == set(ids[1:])


@pytest.mark.parametrize(
    ("reason", "ended_at"),
    [("Service initiated (2026-01-31 12:00:05 GMT)", 1769860805), ("User initiated", None)],
)
def test_a_machine_ended_when_its_last_transition_says(reason, ended_at, monkeypatch):
    item = f"<item><launchTime>2026-01-31T11:00:00.000Z</launchTime><reason>{reason}</reason></item>"
    listing = f"<reservationSet><item><instancesSet>{item}</instancesSet></item></reservationSet>"
    with scripted_server() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        server.script(Reply(200, f"<Reply>{listing}</Reply>"))
        (machine,) = Ec2Machines(connect(boto3.client, "ec2", REGION), None, "ours").owned()
    assert machine.ended_at == ended_at


def test_only_this_stacks_machines_are_terminated(account, stack, machines, launch):
    machine = launch("a").machine
    with pytest.raises(CloudError, match="not this stack's"):
        Ec2Machines(account.ec2, None, "another").terminate(machine.id)
    assert machines.remaining()
    later = Ec2Machines(account.ec2, None, stack.name)
    assert later.console(machine.id)
    later.terminate(machine.id)
    assert not machines.remaining()
    later.terminate("i-0123456789abcdef0")
    assert later.console("i-0123456789abcdef0") == ""


def test_a_registration_is_encrypted_and_names_its_host_even_when_replaced(account, stack):
    registrations = SsmRegistrations(account.ssm, f"/{stack.name}", "arn:instance/")
    small = Registration("r", "secret", "acme/app", 7, 1, {}, {})
    large = replace(small, jit_config="x" * 5000)
    # A deletion would start the version again, and SSM wants 30 s after one (botocore, DeleteParameter).
    for own, registration, tier, version in (
        ("i-1", small, "Standard", 1),
        ("i-1.2", large, "Advanced", 1),
        ("i-1.2", small, "Intelligent-Tiering", 2),
    ):
        name = f"/{stack.name}/{own}"
        registrations.put(own, registration)
        stored = account.ssm.get_parameter(Name=name, WithDecryption=True)["Parameter"]
        assert (stored["Type"], decode(Registration, stored["Value"])) == ("SecureString", registration)
        found = account.ssm.describe_parameters(ParameterFilters=[{"Key": "Name", "Values": [name]}])
        assert (found["Parameters"][0]["Tier"], stored["Version"]) == (tier, version)
        tags = account.ssm.list_tags_for_resource(ResourceType="Parameter", ResourceId=name)["TagList"]
        assert tags == [{"Key": HOST_TAG, "Value": "arn:instance/i-1"}]
    with pytest.raises(CloudError, match="holds 8192"):
        registrations.put("i-1", replace(small, jit_config="x" * 9000))
    for own in ("i-1", "i-1", "i-1.2"):
        registrations.remove(own)

    ids = {f"i-{number}" for number in range(51)}
    for id_ in ids:
        registrations.put(id_, small)
    SsmRegistrations(account.ssm, f"/{stack.name}2", "").put("i-other", small)
    assert set(registrations.unread()) == ids


def test_the_table_keeps_kinds_apart_through_every_page(account, stack):
    table = DynamoTable(account.dynamodb, stack.name)
    large = {str(number): bytes([number]) * 300_000 for number in range(5)}
    for key, value in large.items():
        table.put("run", key, value)
    table.put("zone", "0", b"z", expires_at=10.2)
    assert dict(table.all("run")) == large
    item = account.dynamodb.get_item(TableName=stack.name, Key={"kind": {"S": "zone"}, "key": {"S": "0"}})
    assert (table.get("zone", "0"), item["Item"]["expires_at"]) == (b"z", {"N": "11"})
    table.delete("zone", "0")
    assert table.get("zone", "0") is None


def test_the_lock_has_one_holder_until_it_runs_out(account, stack):
    table = DynamoTable(account.dynamodb, stack.name)
    assert [table.lock("a", 0, 10), table.lock("a", 0, 10), table.lock("b", 9, 20)] == [True, True, False]
    assert table.lock("b", 10, 20)
    table.unlock("a")
    assert not table.lock("c", 11, 30)
    table.unlock("b")
    assert table.lock("c", 11, 30)
    with pytest.raises(CloudError, match="ResourceNotFound"):
        DynamoTable(account.dynamodb, "missing").lock("a", 0, 10)


def test_a_slow_run_keeps_its_lock_by_writing(account, stack):
    now = [0]
    slow, other = (DynamoTable(account.dynamodb, stack.name, lambda: now[0]) for _ in range(2))
    assert slow.lock("a", 0, 105)
    now[0] = 100
    slow.put("host", "1", b"mine")
    assert [other.lock("b", 159, 300), other.lock("b", 160, 300)] == [False, True]


def test_a_run_whose_lock_was_taken_writes_nothing(account, stack):
    now = [0]
    slow, other = (DynamoTable(account.dynamodb, stack.name, lambda: now[0]) for _ in range(2))
    assert slow.lock("a", 0, 105)
    now[0] = 110
    assert other.lock("b", 110, 215)
    other.put("host", "1", b"newer")
    other.unlock("b")
    for write in (lambda: slow.put("host", "1", b"stale"), lambda: slow.delete("host", "1")):
        with pytest.raises(CloudError, match="another took its lock"):
            write()
    assert other.get("host", "1") == b"newer"
