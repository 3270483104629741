"""What `github.regions` declares, and what the roles may do in each region."""

import base64
import json
from functools import cache

import pulumi
import pytest

from pulumi_spotwright import DeclarationError
from pulumi_spotwright.aws import Network, NetworkArgs, RegionArgs
from pulumi_spotwright.testing import declare_program
from spotwright.config.ci import MAX_REGIONS
from spotwright.delivery.user_data import files_in
from spotwright.plan.github import MAX_RUNNER_SHAPES
from spotwright_runtime.ci.registration import HOST_TAG, OWNER_TAG, STATUS_TAG
from spotwright_runtime.ci.settings import HOME
from tests.components.aws.github import (
    FUNCTION,
    OBJECT,
    POLICY,
    RUNNERS,
    SWEEP,
    TEMPLATE,
    alone,
    plain,
    policy,
    settings_of,
    stack,
    waits_for,
)
from tests.support.iam import Request

WEST, UNLISTED = "us-west-2", "us-east-1"
MANAGED = "aws:iam/policy:Policy"
RULE, TARGET = "aws:cloudwatch/eventRule:EventRule", "aws:cloudwatch/eventTarget:EventTarget"
SPEC = {"app_id": 7, "regions": [WEST]}


@cache
def two():
    return stack({"regions": {WEST: {"network": {"private": True}}}})


def arn(service, region, resource):
    return f"arn:aws:{service}:{region}:123456789012:{resource}"


def in_the_region(declared):
    return [each for each in declared if "RunnerRegion$" in each.urn and each.type.startswith("aws:")]


def host_settings(template):
    files = files_in(base64.b64decode(template.inputs["userData"]))
    (found,) = (json.loads(text) for path, text in files.items() if path.endswith("settings.json"))
    return found


def test_a_region_changes_only_two_policies_and_the_settings_at_home():
    after = {each.urn: each.inputs for each in two()}
    changed = {
        (each.type.rpartition(":")[2], each.name) for each in plain() if after[each.urn] != each.inputs
    }
    assert changed == {
        ("RolePolicy", "gpu"),
        ("QueuePolicy", "github"),
        ("BucketObjectv2", "github-settings"),
    }
    assert not any("region" in each.inputs for each in plain())


def test_whatever_is_regional_names_its_region():
    at_home = {each.type for each in in_the_region(two()) if each.inputs.get("region") != WEST}
    assert at_home == {MANAGED, "aws:iam/rolePolicyAttachment:RolePolicyAttachment", SWEEP}
    subnets = [each for each in in_the_region(two()) if each.type.endswith(":Subnet")]
    assert {each.inputs["availabilityZone"][:-1] for each in subnets} == {WEST}


def test_the_controller_and_the_hosts_are_told_of_the_region():
    settings, template = settings_of(two()), two().one(TEMPLATE, f"github-{WEST}-gpu")
    runner = settings.runners["gpu"]
    assert (settings.home_region, settings.regions) == ("us-east-2", (WEST,))
    assert runner.template(WEST).id == template.id
    assert {(each.region, each.zone[:-1]) for each in runner.ladder} == {(HOME, "us-east-2"), (WEST, WEST)}
    host = host_settings(template)
    assert (host["region"], host["machine_region"]) == ("us-east-2", WEST)
    assert host["log_prefix"] == f"logs/{arn('ec2', WEST, 'instance/')}"
    assert template.inputs["iamInstanceProfile"] == two().one(TEMPLATE, "gpu").inputs["iamInstanceProfile"]
    assert two().outputs["github"]["regions"][WEST]["launch_template_ids"] == {"gpu": template.id}


def test_events_reach_the_queue_through_a_bus_of_the_stacks_own():
    declared = two()
    bus, role = declared.one("aws:cloudwatch/eventBus:EventBus"), declared.one(POLICY, "github-regions")
    (sending,) = json.loads(role.inputs["policy"])["Statement"]
    assert sending["Action"] == ["events:PutEvents"]
    for kind in ("interruptions", "endings"):
        there, at_home = (declared.one(RULE, name) for name in (f"github-{WEST}-{kind}", f"github-{kind}"))
        assert there.inputs["eventPattern"] == at_home.inputs["eventPattern"]
        target = declared.one(TARGET, there.name).inputs
        assert [target["arn"]] == sending["Resource"]
        assert target["roleArn"].endswith(role.inputs["role"])
        assert role.urn in declared.one(TARGET, there.name).options.depends_on
    last = declared.one(TARGET, "github-regions").inputs
    assert sending["Resource"] == [arn("events", "us-east-2", f"event-bus/{last['eventBusName']}")]
    assert bus.urn in declared.one(RULE, "github-regions").options.depends_on
    assert last["arn"] == declared.one(TARGET, "github-endings").inputs["arn"]
    assert last["rule"] in declared.one("aws:sqs/queuePolicy:QueuePolicy").inputs["policy"]


def test_a_regions_sweep_goes_after_what_launches_and_before_what_it_needs_or_frees():
    declared = two()
    sweep, settings = declared.one(SWEEP, f"github-{WEST}-sweep"), declared.one(OBJECT, "github-settings")
    assert json.loads(sweep.inputs["input"]) == {"purpose": "sweep", "region": WEST}
    needed = {each.urn for each in in_the_region(declared) if each.type not in (SWEEP, RULE, TARGET)}
    assert settings.urn in sweep.options.depends_on
    # When the region alone goes, only its own resources order the deletions.
    assert needed <= waits_for([each for each in declared if "RunnerRegion$" in each.urn], sweep)
    assert sweep.urn in waits_for(declared, declared.one(TARGET, "github-timer"))
    first = {declared.one(MANAGED).urn, declared.one(FUNCTION, "github-controller").urn}
    assert first <= waits_for(declared, settings)


def test_the_controller_works_in_a_listed_region_and_in_no_other(evaluator):
    settings = settings_of(two())
    statements = (
        policy(two(), "github-controller") + json.loads(two().one(MANAGED).inputs["policy"])["Statement"]
    )
    runner, owner = settings.runners["gpu"], settings.owner_tag
    tagged = {f"aws:RequestTag/{OWNER_TAG}": owner}
    template = arn("ec2", WEST, f"launch-template/{runner.template(WEST).id}")

    def work_in(region):
        machine = arn("ec2", region, "instance/i-1")
        registration = arn("ssm", region, f"parameter{settings.parameter_prefix}/i-1")
        return [
            Request("ec2:CreateFleet", arn("ec2", region, "fleet/*"), tagged),
            Request("ec2:RunInstances", machine, tagged | {"ec2:LaunchTemplate": template}),
            Request("ec2:RunInstances", arn("ec2", region, f"subnet/{runner.ladder[-1].subnet_id}")),
            Request("ec2:RunInstances", f"arn:aws:ec2:{region}::image/ami-1"),
            Request("ec2:CreateTags", machine, {"ec2:CreateAction": "CreateFleet"}),
            Request(
                "kms:CreateGrant",
                arn("kms", region, "key/1"),
                {"kms:ViaService": f"ec2.{region}.amazonaws.com"},
            ),
            Request("ssm:PutParameter", registration),
            Request("ssm:DeleteParameter", registration),
            Request("ec2:TerminateInstances", machine, {f"aws:ResourceTag/{OWNER_TAG}": owner}),
        ]

    assert evaluator.refused(statements, [*work_in(WEST), Request("ec2:CreateFleet", template)]) == set()
    unwanted = [*work_in(UNLISTED), Request("ec2:TerminateInstances", arn("ec2", WEST, "instance/i-2"))]
    assert [request for request in unwanted if evaluator.allows(statements, request)] == []


def test_a_host_elsewhere_reaches_its_own_registration_and_the_store_at_home(evaluator):
    statements, settings = policy(two(), "gpu"), settings_of(two())
    own, bucket = arn("ec2", WEST, "instance/i-1"), f"arn:aws:s3:::{settings.owner_tag}"
    caller = {"ec2:SourceInstanceARN": own}

    def registration(region, host):
        name = arn("ssm", region, f"parameter{settings.parameter_prefix}/i-1")
        return Request("ssm:GetParameter", name, caller | {f"aws:ResourceTag/{HOST_TAG}": host})

    wanted = [
        registration(WEST, own),
        Request("ec2:CreateTags", own, caller | {"aws:ARN": own, "aws:TagKeys": [STATUS_TAG]}),
        Request("s3:GetObject", f"{bucket}/bundles/x.zip"),
        Request("s3:PutObject", f"{bucket}/logs/{own}", caller),
    ]
    assert evaluator.refused(statements, wanted) == set()
    unwanted = [registration(WEST, f"{own}2"), registration(UNLISTED, own)]
    assert [request for request in unwanted if evaluator.allows(statements, request)] == []


def test_a_region_that_offers_no_runner_gives_no_right_to_launch():
    declared = stack({"regions": ["ca-west-1"]})
    assert settings_of(declared).runners["gpu"].templates == {}
    assert "ec2:CreateFleet" not in declared.one(MANAGED).inputs["policy"]


@pytest.mark.full
@pytest.mark.parametrize(("shapes", "regions"), [(MAX_RUNNER_SHAPES, 2), (1, MAX_REGIONS)])
def test_the_largest_stacks_fit_iams_limits(shapes, regions):
    # The most zones, and the longest names.
    names = ["us-east-1", "ap-northeast-1", "ap-northeast-2", "ap-southeast-1", "ap-southeast-2"][:regions]
    runners = {f"{n:040}": {"machines": {"types": ["c5.large"]}} for n in range(shapes)}
    declared = stack({"regions": names, "cache": True}, runners=runners)
    for kind, limit in ((MANAGED, 6_144), (POLICY, 10_240)):
        assert max(len("".join(each.inputs["policy"].split())) for each in declared.of_type(kind)) < limit


def test_a_program_gives_each_region_its_own_subnets_and_key_and_outputs_reach_it():
    key = arn("kms", WEST, "key/west")

    def program():
        later = pulumi.Output.from_input
        alone(
            spec=SPEC,
            runners={"gpu": RUNNERS["gpu"] | {"user_data": later("echo hello")}},
            kms_key_id=arn("kms", "us-east-2", "key/home"),
            regions={WEST: RegionArgs(subnet_ids=later(["subnet-1"]), kms_key_id=later(key))},
        )

    declared = declare_program(program)
    template = declared.one(TEMPLATE, f"ci-{WEST}-gpu")
    assert template.inputs["blockDeviceMappings"][0]["ebs"]["kmsKeyId"] == key
    assert key in declared.one(MANAGED).inputs["policy"]
    assert host_settings(template)["boot_script"] == "echo hello"
    ladder = settings_of(declared, "ci").runners["gpu"].ladder
    assert {each.subnet_id for each in ladder if each.region == WEST} == {"subnet-1"}


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        (lambda: {"subnet_ids": ["subnet-1"]}, "needs a `network`"),
        (lambda: {"network": Network("n", NetworkArgs(spec={"private": True}))}, "needs a `network`"),
        (
            lambda: {"subnet_ids": ["subnet-1"], "spec": SPEC | {"regions": {WEST: {"network": {}}}}},
            "needs a `network`",
        ),
        (lambda: {"kms_key_id": arn("kms", "us-east-2", "key/1")}, "needs a `kms_key_id` too"),
        (lambda: {"regions": {WEST: RegionArgs(kms_key_id=arn("kms", UNLISTED, "key/1"))}}, f"key in {WEST}"),
        (lambda: {"regions": {UNLISTED: RegionArgs()}}, "not among the spec's"),
    ],
)
def test_a_program_is_refused_a_region_that_would_be_less_guarded_than_home(keys, says):
    with pytest.raises(DeclarationError, match=says):
        declare_program(lambda: alone(**{"spec": SPEC} | keys()))
