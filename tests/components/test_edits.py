"""What the program says of an edit, given the outputs of the update before."""

import subprocess
import sys

import pytest

from pulumi_spotwright import DeclarationError, declare_stack
from pulumi_spotwright._deployed import READ_OUTPUTS, READ_RESOURCES
from pulumi_spotwright.testing import declare_program

FIXED = {"machines": {"vcpus": 4}, "size": {"max": 4, "on_demand_base": 1}}
WORK = {**FIXED, "work": {"command": "run"}}
RUNNERS = {"spotwright:runners": {"gpu": {"machines": ["g6.xlarge", "g5.xlarge"]}}}
REGIONS = {"aws:region": "us-east-2", "azure-native:location": "eastus2"}
MOVED = {"aws:region": "us-west-2", "azure-native:location": "westus2"}
QUEUE_GOES = "deletes its queue"


def up(before, pools, more=None, answers=None):
    config = {**REGIONS, "spotwright:pools": pools, **(more or {})}
    answers = {READ_OUTPUTS: {"outputs": before.outputs if before else {}}, **(answers or {})}
    return declare_program(declare_stack, config=config, answers=answers)


def said(declared):
    return "\n".join(declared.warnings)


@pytest.mark.parametrize(
    ("cloud", "key", "region"),
    [("aws", "aws:region", "us-west-2"), ("azure", "azure-native:location", "westus2")],
)
def test_a_region_changes_only_when_nothing_is_deployed_in_it(cloud, key, region):
    pool = {**FIXED, "cloud": cloud}
    first = up(None, {"a": pool})
    with pytest.raises(DeclarationError, match=f"{key}: cannot change from {REGIONS[key]} to {region}"):
        up(first, {"renamed": pool}, {key: region})
    assert up(first, {"a": pool}, {other: MOVED[other] for other in REGIONS if other != key})
    assert up(up(first, {}, {key: region}), {"a": pool}, {key: region})


def test_runner_templates_alone_cannot_move_either():
    first = up(None, {}, RUNNERS)
    resources = {
        READ_RESOURCES: {"outputs": {each.urn: {"outputs": {"region": "us-east-2"}} for each in first}}
    }
    assert up(first, {}, RUNNERS, resources)
    with pytest.raises(DeclarationError, match="cannot change from us-east-2"):
        up(first, {}, {**RUNNERS, "aws:region": "us-west-2"}, resources)


@pytest.mark.parametrize("cloud", ["aws", "azure"])
def test_a_queue_goes_with_a_warning_and_its_store_is_remembered(cloud):
    work, fixed = {**WORK, "cloud": cloud}, {**FIXED, "cloud": cloud}
    first = up(None, {"a": work})
    same = up(first, {"a": work})
    assert (same.warnings, same.outputs) == (first.warnings, first.outputs)

    renamed = up(first, {"b": work})
    assert f"pools.a: is removed or renamed, so this update {QUEUE_GOES}" in said(renamed)
    plain = up(renamed, {"b": fixed})
    assert f"pools.b: no longer has `work`, so this update {QUEUE_GOES}" in said(plain)
    assert "pools.b: goes from managed to fixed" in said(plain)
    again = up(plain, {"b": work})
    assert "pools.b: goes from fixed to managed" in said(again) and QUEUE_GOES not in said(again)
    assert [(each["pool"], each["store_url"]) for each in again.outputs["former_stores"]] == [
        ("a", first.outputs["pools"]["a"]["store_url"]),
        ("b", renamed.outputs["pools"]["b"]["store_url"]),
    ]


@pytest.mark.full
def test_a_region_of_the_runners_goes_with_a_warning():
    def runners_in(*regions):
        github = {"app_id": 7, "regions": list(regions)}
        return {**RUNNERS, "spotwright:github": github, "spotwright:repos": {"example-org/*": {}}}

    first = up(None, {}, runners_in("us-east-1", "us-west-2"))
    (warning,) = (each for each in up(first, {}, runners_in("us-east-1")).warnings if "is removed" in each)
    assert "github.regions.us-west-2: is removed, so this update ends its machines" in warning


def test_an_azure_queue_goes_with_its_resource_group():
    pools, own = {"a": {**WORK, "cloud": "azure"}}, {"spotwright:azure": {"resource_group": "Ours"}}
    moved = up(up(None, pools), pools, own)
    assert QUEUE_GOES in said(moved) and QUEUE_GOES in said(up(moved, pools))
    assert QUEUE_GOES not in said(up(moved, pools, own))


@pytest.mark.parametrize("outputs", [{"pools": ["mine"], "github": "x"}, {"pools": {"a": 1}, "runners": 2}])
def test_a_programs_own_outputs_are_not_taken_for_ours(outputs):
    assert up(None, {"a": FIXED}, answers={READ_OUTPUTS: {"outputs": outputs}})


def test_state_that_cannot_be_read_is_a_warning():
    def refuse(args):
        raise LookupError("access denied")

    assert "access denied" in said(up(None, {"a": FIXED}, answers={READ_OUTPUTS: refuse}))


def test_a_users_own_mocks_are_not_asked_for_state():
    program = """
import pulumi, pulumi_spotwright
class Strict(pulumi.runtime.Mocks):
    def new_resource(self, args): raise NotImplementedError
    def call(self, args): raise NotImplementedError
pulumi.runtime.set_mocks(Strict())
pulumi.runtime.test(pulumi_spotwright.declare_stack)()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
