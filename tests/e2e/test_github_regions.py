"""A second region for runners, under the real engine: added, removed, and destroyed with the first."""

import pytest
import yaml

from spotwright_runtime.ci.registration import OWNER_TAG
from spotwright_runtime.ci.settings import HOME, SETTINGS_KEY, CiSettings
from spotwright_runtime.protocol.formats import decode
from tests.paths import ROOT

pytestmark = pytest.mark.full

FIRST, SECOND = "us-east-2", "us-west-2"
PACK = ["--policy-pack", str(ROOT / "policy")]


def test_a_region_comes_and_goes_with_its_machines_and_the_first_is_untouched(sandbox, tmp_path, decoy):
    stack = tmp_path / "Pulumi.ci.yaml"
    sandbox.start()
    ec2 = {region: sandbox.client("ec2", region) for region in (FIRST, SECOND)}

    def up(regions, arguments=()):
        config = {
            "aws:region": FIRST,
            "spotwright:tags": {"team": "ci"},
            "spotwright:alerts": {"enabled": False},
            "spotwright:runners": {"gpu": {"machines": {"types": ["g6.xlarge", "g5.xlarge"]}}},
            "spotwright:repos": {"example-org/*": {}},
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

    ours = up([]).outputs["github"]["owner_tag"]
    at_home = launch(FIRST)

    added = up([SECOND], PACK)
    assert set(added.changes) == {"create", "update"}, added.text
    assert updated(added) == {"RolePolicy", "QueuePolicy", "BucketObjectv2"}
    assert "[advisory]" not in added.text
    assert {launch(SECOND)} == running(SECOND)
    assert len(left_in(SECOND)) == 4

    removed = up([])
    assert set(removed.changes) == {"delete", "update"}, removed.text
    assert set(removed.urns("delete")) == set(added.urns("create"))
    assert updated(removed) == updated(added)
    assert (running(FIRST), running(SECOND), left_in(SECOND)) == ({at_home}, set(), [])

    # The emulator judges no policy, so only the order shows that the sweep still had its rights.
    order = [step.type.rpartition(":")[2] for step in removed.steps if step.operation == "delete"]
    assert order.index("Invocation") < order.index("RolePolicyAttachment"), order

    again = up({SECOND: {"network": {"subnet_ids": ["subnet-0b"]}, "images": {"gpu": "ami-0000000b"}}})
    assert f"subnet-0b: a subnet in {SECOND}a" in again.stand_ins
    assert {launch(SECOND)} == running(SECOND)
    assert set(sandbox.destroy(stack).changes) == {"delete"}
    assert [(running(region), left_in(region)) for region in ec2] == [(set(), [])] * 2
