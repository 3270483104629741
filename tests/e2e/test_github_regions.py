"""A second region for runners, under the real engine: added, removed, and destroyed with the first."""

import json

import pytest
import yaml
from rich.console import Console

from spotwright_runtime.ci.registration import OWNER_TAG
from spotwright_runtime.ci.settings import HOME, SETTINGS_KEY, CiSettings
from spotwright_runtime.protocol.formats import decode
from spotwright_sandbox.cli.summary import show_holdings
from tests.paths import ROOT

pytestmark = pytest.mark.full

FIRST, SECOND = "us-east-2", "us-west-2"
PACK = ["--policy-pack", str(ROOT / "policy")]


def test_a_region_comes_and_goes_with_its_machines_and_the_first_is_untouched(
    sandbox, tmp_path, decoy, monkeypatch, run_cli
):
    stack = tmp_path / "Pulumi.ci.yaml"
    sandbox.start()
    ec2 = {region: sandbox.client("ec2", region) for region in (FIRST, SECOND)}

    def up(regions, arguments=(), policy=None):
        config = {
            "aws:region": FIRST,
            "spotwright:tags": {"team": "ci"},
            "spotwright:alerts": {"enabled": False},
            "spotwright:runners": {"gpu": {"machines": {"types": ["g6.xlarge", "g5.xlarge"]}}},
            "spotwright:repos": {"example-org/*": policy or {}},
            "spotwright:github": {"app_id": 1, "api_url": decoy.url, "regions": regions},
        }
        stack.write_text(yaml.safe_dump({"config": config}))
        return sandbox.up(stack, arguments=arguments)

    def launch(region):
        """From the template and into a subnet that the controller has been told of."""
        stored = sandbox.client("s3", FIRST).get_object(Bucket=ours, Key=SETTINGS_KEY)["Body"].read()
        runner, key = decode(CiSettings, stored).runners["gpu"], HOME if region == FIRST else region
        rung = next(each for each in runner.ladder if each.region == key)
        (machine,) = ec2[region].run_instances(
            LaunchTemplate={"LaunchTemplateId": runner.template(key).id},
            InstanceType=rung.machine_type,
            SubnetId=rung.subnet_id,
            MinCount=1,
            MaxCount=1,
            TagSpecifications=[{"ResourceType": "instance", "Tags": [{"Key": OWNER_TAG, "Value": ours}]}],
        )["Instances"]
        return machine["InstanceId"]

    def running(region):
        found = ec2[region].describe_instances(
            Filters=[{"Name": "instance-state-name", "Values": ["running"]}]
        )
        return {each["InstanceId"] for group in found["Reservations"] for each in group["Instances"]}

    def left_in(region):
        vpcs = ec2[region].describe_vpcs(Filters=[{"Name": "tag:team", "Values": ["ci"]}])["Vpcs"]
        rules = sandbox.client("events", region).list_rules()["Rules"]
        return [*vpcs, *ec2[region].describe_launch_templates()["LaunchTemplates"], *rules]

    def updated(result):
        return {step.type.rpartition(":")[2] for step in result.steps if step.operation == "update"}

    def forwarded(kind, detail):
        """What reaches the controller's queue of an event that EC2 sends in the second region."""
        entry = {"Source": "aws.ec2", "DetailType": kind, "Detail": json.dumps(detail)}
        sandbox.client("events", SECOND).put_events(Entries=[entry])
        sqs = sandbox.client("sqs", FIRST)
        got = sqs.receive_message(QueueUrl=outputs["queue_url"], MaxNumberOfMessages=10).get("Messages", [])
        return [json.loads(message["Body"])["detail"] for message in got]

    def summary():
        console = Console(width=120)
        with console.capture() as shown:
            show_holdings(sandbox, console)
        return next(line.split()[1:] for line in shown.get().splitlines() if SECOND in line.split()[:1])

    outputs = up([]).outputs["github"]
    ours = outputs["owner_tag"]
    at_home = launch(FIRST)

    added = up([SECOND], PACK)
    assert set(added.changes) == {"create", "update"}, added.text
    assert updated(added) == {"RolePolicy", "QueuePolicy", "BucketObjectv2"}
    assert "[advisory]" not in added.text
    assert {launch(SECOND)} == running(SECOND)
    assert len(left_in(SECOND)) == 4
    assert summary()[0] == "1"
    notice, ended = {"instance-id": "i-1", "instance-action": "terminate"}, {"state": "terminated"}
    assert forwarded("EC2 Spot Instance Interruption Warning", notice) == [notice]
    assert forwarded("EC2 Instance State-change Notification", ended) == [ended]
    assert forwarded("EC2 Instance State-change Notification", {"state": "running"}) == []

    removed = up([])
    assert set(removed.changes) == {"delete", "update"}, removed.text
    assert set(removed.urns("delete")) == set(added.urns("create"))
    assert updated(removed) == updated(added)
    assert (running(FIRST), running(SECOND), left_in(SECOND)) == ({at_home}, set(), [])
    assert summary() == ["0", "none"]

    # The emulator judges no policy, so only the order shows that the sweep still had its rights.
    order = [step.type.rpartition(":")[2] for step in removed.steps if step.operation == "delete"]
    assert order.index("Invocation") < order.index("RolePolicyAttachment"), order

    own = {"network": {"subnet_ids": ["subnet-0b"]}, "images": {"gpu": "ami-0000000b"}}
    again = up({SECOND: own}, policy={"regions": [SECOND], "purchase": "spot-with-fallback"})
    assert f"subnet-0b: a subnet in {SECOND}a" in again.stand_ins
    monkeypatch.setenv("SPOTWRIGHT_SANDBOX_DIR", str(sandbox.directory))
    drill = run_cli("sandbox", "drill", stack, "--format", "json")
    assert drill.status == 0, drill
    for story in json.loads(drill.out)["drills"]:
        zones = {
            each["what"].split()[-1] for each in story["timeline"] if each["what"].startswith("launches")
        }
        assert zones == {f"{SECOND}a"}
    assert ({launch(FIRST)}, {launch(SECOND)}) == (running(FIRST), running(SECOND))
    assert set(sandbox.destroy(stack).changes) == {"delete"}
    assert [(running(region), left_in(region)) for region in ec2] == [(set(), [])] * 2
