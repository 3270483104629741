import pytest

from spotwright.review.comment import comment
from spotwright.review.compare import Review

HOME, WEST, DEAR = "us-east-2", "us-west-2", "ap-northeast-1"


def ci(regions=(), pin=None, **keys):
    return {
        "runners": {"gpu": {"machines": ["g4dn.2xlarge"]}},
        "repos": {"acme/*": {"regions": pin}},
        "github": {"app_id": 1, "regions": regions or {}},
        **keys,
    }


def effects(consequences):
    return {each.target: each.effect for each in consequences}


@pytest.mark.parametrize(
    ("own", "says", "monthly"),
    [
        (None, "gets a VPC, launch templates for 1 runner", []),
        ({"network": {"subnet_ids": ["subnet-1"]}}, "uses your subnets", []),
        ({"network": {"private": True, "nat_zones": [f"{WEST}a"]}}, "a month, for 1 NAT gateway", [36.5]),
    ],
)
def test_a_new_region_says_what_it_declares_and_costs(review, own, says, monthly):
    stack = review(ci(), ci({WEST: own}))
    assert says in comment(Review("0" * 40, [stack])).partition("**New regions**")[2]
    assert [each.after.at_min for each in stack.costs] == monthly
    assert [(each.target, each.added) for each in stack.types] == [
        (f"runners.gpu in {WEST}", ("g4dn.2xlarge",))
    ]
    assert f"may now run in {WEST}" in effects(stack.wider_access)[f"github.regions.{WEST}"]
    assert not stack.losses + stack.replacements + stack.rollouts


def test_a_region_that_no_job_may_use_widens_nothing(review):
    assert not review(ci(pin=[HOME]), ci([WEST], pin=[HOME])).wider_access
    assert not review(ci(), ci(["ca-west-1"])).wider_access  # It has no GPUs.


def test_a_dearer_region_raises_the_most_cost_but_adds_no_machine(review):
    [change] = review(ci(), ci([DEAR])).most_costs
    assert change.after.usd_per_hour > change.before.usd_per_hour
    assert change.after.machines == change.before.machines


def test_removing_a_region_or_changing_its_network_ends_its_machines(review):
    assert "its machines end" in effects(review(ci([WEST]), ci()).losses)[f"github.regions.{WEST}"]
    stack = review(ci({WEST: {"network": {"private": True}}}), ci([WEST]))
    key = f"github.regions.{WEST}.network"
    assert list(effects(stack.losses)) == [key] and "public subnets" in effects(stack.wider_access)[key]
    assert not review(ci([WEST]), None).losses


@pytest.mark.parametrize(
    ("before", "after", "gained"),
    [([HOME], [WEST], WEST), ([WEST], None, HOME), (None, [WEST], None), ([HOME, WEST], [HOME], None)],
)
def test_a_pin_widens_access_only_if_jobs_gain_a_region(review, before, after, gained):
    stack = review(ci([WEST], before), ci([WEST], after))
    found = [f"may now run in {gained}, with their code" in each.effect for each in stack.wider_access]
    assert found == ([True] if gained else [])
    assert f"to {f'`{after[0]}`' if after else 'unset'}" in comment(Review("0" * 40, [stack]))


def test_an_edit_of_a_runner_is_listed_once_and_a_regions_own_image_by_its_region(review):
    before, after = (ci({WEST: {"images": {"gpu": f"ami-0000000{n}"}}}) for n in (1, 2))
    assert [(e.target, e.changed) for e in review(before, after).rollouts] == [
        (f"runners.gpu in {WEST}", ("image",))
    ]
    assert [each.target for each in review(before, before | {"tags": {"a": "b"}}).rollouts] == ["runners.gpu"]
