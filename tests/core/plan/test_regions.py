"""What `github.regions` and a repository's `regions` are allowed to say, and what is planned from them."""

import pytest

from spotwright.config import StackConfig
from spotwright.config.ci import MAX_REGIONS
from spotwright.config.validation import validate
from spotwright.errors import ConfigError, Problem
from spotwright.plan.aws import nat_gateways
from spotwright.plan.explain import explain
from spotwright.plan.offerings import catalog_offerings
from spotwright.plan.stack import plan_config
from spotwright.rules.engine import RuleEngine
from spotwright.rules.from_plan import runner_subject, subjects

HOME, WEST, NO_GPUS = "us-east-2", "us-west-2", "ca-west-1"
GPU = {"machines": ["g6.xlarge", "g5.xlarge"]}
AMI, COPY = "ami-0123456789abcdef0", "ami-0fedcba9876543210"
SUBNET = {"subnet_ids": ["subnet-1"]}
PARAMETER = {"parameter": f"arn:aws:ssm:{HOME}:123456789012:parameter/image"}
TIED = {"acme/a*": {"regions": WEST}, "acme/*p": {"regions": HOME}}
MANY = ["us-east-1", "us-west-1", WEST, "eu-west-1", "eu-west-2", "eu-west-3"]


def config(regions, **keys):
    usual = {"aws:region": HOME, "runners": {"gpu": GPU}, "repos": {"acme/*": {}}}
    return validate(StackConfig, usual | {"github": {"app_id": 1, "regions": regions}} | keys)


def pinned(*regions):
    return {"repos": {"acme/*": {"regions": list(regions)}}}


@pytest.mark.parametrize("written", [WEST, [WEST], {WEST: None}, {WEST: {}}])
def test_each_way_to_list_a_region_plans_the_runner_there(written):
    plans = plan_config(config(written)).runners["gpu"].by_region
    assert list(plans) == [HOME, WEST]
    assert {zone[:-1] for zone in plans[WEST].zones} == {WEST}


@pytest.mark.parametrize(
    ("regions", "keys", "cause", "fix"),
    [
        ([HOME], {}, "is the home region", "list only the others"),
        ([WEST, WEST], {}, "more than once", "each region once"),
        (["us-wets-2"], {}, "not a region that this release knows", "did you mean `us-west-2`"),
        (["us-gov-west-1"], {}, "us-gov-west-1 is not one", "another stack"),
        ([WEST], {"aws:region": "cn-north-1"}, "cn-north-1 is not one", "another stack"),
        (MANY, {}, f"up to {MAX_REGIONS}", f"up to {MAX_REGIONS}"),
        ([{WEST: {}}], {}, "not a region's name", "write a mapping"),
        ([WEST], pinned("us-east-1"), "not one of the stack's regions", "add it to `github.regions`"),
        ([WEST], pinned(WEST, WEST), "more than once", "each region once"),
        ([WEST], pinned(), "repos.acme/*.regions", "1"),
        ([WEST], {"repos": TIED}, f"`{WEST}` ties with `{HOME}`", "the same value"),
        ([NO_GPUS], pinned(NO_GPUS), "leaves the runner `gpu` no region", f"add one of {HOME}"),
        ([WEST], {"network": {"private": True}}, "needs a `network`", "private: true"),
        ([WEST], {"network": {"subnet_ids": ["subnet-1"]}}, "needs a `network`", "subnet_ids"),
        ({WEST: {"network": {"private": True, "nat_zones": [f"{HOME}a"]}}}, {}, "cannot be used", f"{WEST}a"),
        ([WEST], {"runners": {"gpu": GPU | {"image": AMI}}}, "needs an image", "copy the AMI"),
        ({WEST: {"network": {}}}, {"network": {"private": True}}, "needs a `network`", "private: false"),
        ({WEST: {"network": {"cidr": "10.9.0.0/16"}}}, {"network": SUBNET}, "needs a `network`", "private"),
        ({WEST: {"network": SUBNET}}, {"network": SUBNET}, f"also given for {HOME}", WEST),
        ({key: {"images": {"gpu": COPY}} for key in MANY[1:3]}, {}, "also given for us-west-1", WEST),
        ({WEST: {"images": {"gpu": AMI}}}, {"runners": {"gpu": GPU | {"image": AMI}}}, "an AMI id", "copy"),
        ([WEST], {"runners": {"gpu": GPU | {"image": PARAMETER}}}, "a parameter's ARN", "copy"),
        ([WEST], {"runners": {"gpu": GPU | {"regions": [WEST]}}}, "unknown key", "`github.regions`"),
        ({WEST: {"images": {"gpus": COPY}}}, {}, "is not a runner", "did you mean `gpu`"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(regions, keys, cause, fix):
    with pytest.raises(ConfigError) as refusal:
        plan_config(config(regions, **keys))
    (problem,) = refusal.value.problems
    assert cause in str(problem)
    assert fix in problem.fix


def test_a_region_without_the_types_is_skipped_for_that_runner_alone():
    runners = {"gpu": GPU | {"image": AMI}, "cpu": {"machines": {"vcpus": 2}}}  # It needs no image there.
    plan = plan_config(config([NO_GPUS], runners=runners))
    assert {name: list(each.elsewhere) for name, each in plan.runners.items()} == {
        "cpu": [NO_GPUS],
        "gpu": [],
    }
    (said,) = (str(each) for each in plan.warnings if NO_GPUS in each.path)
    assert "skipped for the runner `gpu`" in said


def test_a_failed_look_up_is_no_reason_to_skip_a_region():
    def offerings(cloud, region, _machines):
        if region == WEST:
            raise ConfigError([Problem((), "could not be looked up")])
        return catalog_offerings(cloud, region)

    with pytest.raises(ConfigError, match="could not be looked up"):
        plan_config(config([WEST]), offerings)


def test_each_region_has_its_own_image_and_gateways():
    west = {"images": {"gpu": COPY}, "network": {"private": True, "nat_zones": [f"{WEST}a"]}}
    written = config({WEST: west}, runners={"gpu": GPU | {"image": AMI}}, network={"private": True})
    plans = plan_config(written).runners["gpu"].by_region
    assert {region: each.spec.image.id for region, each in plans.items()} == {HOME: AMI, WEST: COPY}
    assert nat_gateways(written) == {HOME: 3, WEST: 1}


def test_the_narrowest_pin_holds_and_order_makes_no_tie():
    repos = {
        "acme/a*": {"regions": [WEST, HOME], "events": {"push": {"regions": WEST}}},
        "acme/*p": {"regions": [HOME, WEST]},
    }
    written = config([WEST, "us-east-1"], repos=repos)
    plan_config(written)
    assert explain(written, "acme/app", "ci.yml").notes == (f"The job can run in {HOME}, {WEST}.",)
    assert explain(written, "acme/app", "ci.yml", event="push").fields["regions"].value == (WEST,)


def test_the_rules_see_a_type_that_only_another_region_offers():
    runners = {"gpu": {"machines": ["m6i.large", "g5.xlarge"]}}
    runner = plan_config(config([WEST], runners=runners, **{"aws:region": NO_GPUS})).runners["gpu"]
    assert runner.selection.types == ("m6i.large",)
    assert [each.name for each in runner_subject(runner, ("runners", "gpu")).types] == [
        "m6i.large",
        "g5.xlarge",
    ]


def test_a_public_region_beside_a_private_home_can_be_asked_for():
    written = config({WEST: {"network": {"private": False}}}, network={"private": True})
    assert list(plan_config(written).runners["gpu"].elsewhere) == [WEST]


@pytest.mark.parametrize(("pin", "is_flagged"), [(["af-south-1"], True), (["af-south-1", HOME], False)])
def test_a_pin_that_leaves_few_types_is_a_finding(pin, is_flagged):
    runners = {"gpu": {"machines": ["g6.xlarge", "g4dn.xlarge"]}}
    repos = {"acme/*": {"workflows": {"ci.yml": {"regions": pin}}}}
    written = config(["af-south-1"], runners=runners, repos=repos)
    report = RuleEngine.of(written).check(subjects(plan_config(written), ["team"]))
    found = [(each.rule, each.target, "af-south-1" in each.fix) for each in report.findings]
    assert found == [("too-few-types", "repos.acme/*.workflows.ci.yml", True)] * is_flagged
