"""The real controller on the real adapters, as the function wires them."""

import json
from dataclasses import replace

import pytest

from spotwright_runtime.ci.aws.deployment import SweepFailed
from spotwright_runtime.ci.aws.machines import Ec2Machines
from spotwright_runtime.ci.aws.table import DynamoTable
from spotwright_runtime.ci.handler import respond
from spotwright_runtime.ci.registration import HOST_TAG
from spotwright_runtime.ci.settings import SETTINGS_KEY
from spotwright_runtime.cloud.ports import CloudError
from spotwright_sandbox.simulation import rules
from tests.runtime.ci.aws.account import REGION
from tests.runtime.ci.aws.wired import DESTROY, fail_listings_in

WEST = "us-west-2"


def test_a_job_gets_a_machine_a_registration_and_an_event(account, stack, wired):
    wired.push()
    (machine,) = wired.machines.owned()
    (name,) = wired.parameters()
    tags = account.ssm.list_tags_for_resource(ResourceType="Parameter", ResourceId=name)["TagList"]
    assert tags == [{"Key": HOST_TAG, "Value": f"arn:aws:ec2:{REGION}:123456789012:instance/{machine.id}"}]
    (batch,) = account.s3.list_objects_v2(Bucket=stack.name, Prefix="events/")["Contents"]
    lines = account.s3.get_object(Bucket=stack.name, Key=batch["Key"])["Body"].read().splitlines()
    assert ("launch", machine.id) in [(event["kind"], event.get("host")) for event in map(json.loads, lines)]


def test_new_settings_hold_from_the_next_run_and_the_token_is_kept(wired):
    wired.push()
    wired.push("acme/new")
    assert len(wired.machines.remaining()) == 1
    wired.change(repos=("acme/*",))
    wired.push("acme/newer")
    assert len(wired.machines.remaining()) == 2
    assert wired.github.calls["POST /app/installations/{installation_id}/access_tokens"] == 1


def test_only_a_destroy_sweeps_and_only_this_stacks_machines(account, wired):
    wired.push()
    others = Ec2Machines(account.ec2, account.ec2, wired.stack.name + "2")
    others.launch(account.runner, account.runner.ladder, "spot", wired.stack.name, {})
    for action in ("create", "update"):
        respond(wired.deployment, {"tf": {"action": action}})
    running = list(wired.machines.remaining())
    assert respond(wired.deployment, DESTROY) == {"status": "swept", "machines": running, "still_ending": []}
    assert (len(running), wired.machines.remaining(), wired.parameters()) == (1, {}, [])
    assert not any(repo.runners for repo in wired.github.repos.values())
    assert others.remaining()

    wired.push()
    assert not wired.machines.remaining()
    respond(wired.deployment, {"tf": {"action": "create"}})
    wired.push()
    assert wired.machines.remaining()


@pytest.mark.parametrize("trouble", ["github", "key", "lock", "table"])
def test_a_sweep_ends_the_machines_whatever_else_is_wrong(account, stack, wired, trouble):
    wired.push()
    assert wired.machines.remaining()
    {
        "github": lambda: wired.github.fail(status=403, times=100),
        "key": lambda: account.secretsmanager.delete_secret(
            SecretId=stack.key_arn, ForceDeleteWithoutRecovery=True
        ),
        "lock": lambda: DynamoTable(account.dynamodb, stack.name).lock("crashed", wired.clock(), 2e9),
        "table": lambda: account.dynamodb.delete_table(TableName=stack.name),
    }[trouble]()
    respond(wired.cold_start(), DESTROY)
    assert (wired.machines.remaining(), wired.parameters()) == ({}, [])


def test_a_sweep_waits_for_a_slow_machine_but_not_past_its_time(wired, monkeypatch):
    gone_at = wired.clock() + 100
    monkeypatch.setattr(
        Ec2Machines, "remaining", lambda _: {"i-1": "shutting-down"} if wired.clock() < gone_at else {}
    )
    assert respond(wired.deployment, DESTROY, seconds_left=60)["still_ending"] == ["i-1"]
    assert wired.clock() < gone_at - 40
    assert respond(wired.deployment, DESTROY)["still_ending"] == []
    assert gone_at <= wired.clock() < gone_at + 10


def test_a_machine_that_cannot_be_ended_stops_the_destroy_and_is_named(wired, monkeypatch):
    def refuse(machines, machine_id):
        raise CloudError("OperationNotPermitted")

    wired.push()
    (machine,) = wired.machines.owned()
    monkeypatch.setattr(Ec2Machines, "terminate", refuse)
    with pytest.raises(SweepFailed, match=f"{machine.id} .OperationNotPermitted"):
        respond(wired.deployment, DESTROY, seconds_left=40)
    before = len(wired.machines.remaining())
    wired.push()
    assert len(wired.machines.remaining()) > before, "a stack that stays must go on working"


def test_a_machine_that_was_stopped_is_ended_so_that_its_disk_does_not_stay(wired):
    """EC2 stops a machine that it retires (botocore, StateReason, Server.ScheduledStop)."""
    wired.change(policy=tuple(rules("acme/app", purchase="on-demand")))
    wired.push()
    (machine,) = wired.machines.remaining()
    wired.account.ec2.stop_instances(InstanceIds=[machine])
    assert wired.machines.remaining() == {machine: "stopped"}
    assert wired.deployment.handle(timer=True)["errors"] == []
    assert machine not in wired.machines.remaining()


@pytest.mark.full
def test_a_region_is_swept_alone_after_it_has_left_the_settings_and_can_come_back(account, wired):
    wired.settings = replace(wired.settings, repos=("acme/*", "acme/app"))
    there = wired.pin_to(WEST)
    wired.push("acme/unpinned")
    at_home = wired.machines.remaining()
    with_region = account.s3.get_object(Bucket=wired.stack.name, Key=SETTINGS_KEY)["Body"].read()
    assert json.loads(with_region)["version"] == 2, "a controller that knows no pins must refuse it"
    wired.push()
    (machine,), (name,) = there.remaining(), wired.parameters(WEST)
    tags = account.client("ssm", WEST).list_tags_for_resource(ResourceType="Parameter", ResourceId=name)
    assert tags["TagList"][0]["Value"] == f"arn:aws:ec2:{WEST}:123456789012:instance/{machine}"

    wired.change()
    assert respond(wired.deployment, {**DESTROY, "region": WEST})["machines"] == [machine]
    assert (there.remaining(), wired.parameters(WEST)) == ({}, [])
    assert len(at_home) == 1 and at_home.keys() <= wired.machines.remaining().keys()

    account.s3.put_object(Bucket=wired.stack.name, Key=SETTINGS_KEY, Body=with_region)
    wired.push()
    assert there.remaining() == {}
    respond(wired.deployment, {"tf": {"action": "create"}, "region": WEST})
    wired.push()
    assert there.remaining()
    respond(wired.deployment, DESTROY)
    assert (there.remaining(), wired.machines.remaining(), wired.parameters(WEST)) == ({}, {}, [])


@pytest.mark.full
def test_a_region_that_is_down_stops_the_destroy_and_spares_no_other(wired, monkeypatch):
    wired.push()
    wired.pin_to(WEST)
    fail_listings_in(WEST, monkeypatch)
    with pytest.raises(SweepFailed, match=f"any in {WEST} .Unavailable"):
        respond(wired.deployment, DESTROY)
    assert wired.machines.remaining() == {}
