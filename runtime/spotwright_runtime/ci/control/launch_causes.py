"""What EC2's refusals mean for a runner. Pure."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple, Optional

from spotwright_runtime.ci.control import outages, placement
from spotwright_runtime.ci.control.admission import Terms
from spotwright_runtime.ci.control.cause import Cause
from spotwright_runtime.ci.control.launch_history import pool_key
from spotwright_runtime.ci.control.markdown import code
from spotwright_runtime.ci.control.records import HostRecord, Shared
from spotwright_runtime.ci.ports import Refusal
from spotwright_runtime.ci.settings import HOME, CiSettings

_FREE_PLAN = ", not on the Free plan"
_RELEASE_SECONDS = 600
"""A machine that has been told to end holds its quota until it has, which takes a GPU machine minutes."""
_VCPU_CODES = ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded", "InstanceLimitExceeded")
# The classes of Service Quotas, by how a type's name starts. All other types are Standard.
_CLASSES = {"dl": "DL", "inf": "Inf", "trn": "Trn", "vt": "G and VT", "g": "G and VT", "p": "P", "f": "F"}
_CLASSES |= {"x": "X", "hpc": "HPC", "u": "High Memory"}
_FAULTS = (
    (
        _FREE_PLAN,
        "The AWS account is on the Free plan, which does not allow these machine types.",
        "Upgrade the account to a paid plan, under Billing and Cost Management.",
    ),
    (
        "ServiceLinkedRole",
        "The AWS account lacks a service-linked role of EC2's.",
        "Run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`, and the same for "
        "`ec2fleet.amazonaws.com`.",
    ),
    (
        "UnauthorizedOperation|AuthFailure",
        "AWS does not permit the launch.",
        "Look for a service control policy or a permissions boundary that denies `ec2:CreateFleet` or "
        "`ec2:RunInstances`, and check that the account may use the runner's `image`.",
    ),
    (
        "AMI|Snapshot",
        "EC2 cannot use the runner's image.",
        "Set the runner's `image` to one that exists in this region, and run `pulumi up`.",
    ),
    (
        "FreeAddresses",
        "The runner's subnets have no free address.",
        "Give the stack's `network` larger subnets, or more of them.",
    ),
    (
        "Subnet|InvalidGroup|SecurityGroup",
        "EC2 cannot use the runner's subnets or security group.",
        "Correct the stack's `network`, and run `pulumi up --refresh`.",
    ),
    (
        "OptInRequired",
        "The AWS account has not subscribed to the runner's image, or to EC2.",
        "Accept the image's terms in AWS Marketplace, or finish the account's sign-up.",
    ),
    (
        "Blocked|PendingVerification",
        "AWS has blocked the account's launches, or is still verifying the account.",
        "Ask AWS Support.",
    ),
    ("", "EC2 rejects the launch as it is set up.", "Run `spotwright doctor`, then `pulumi up --refresh`."),
)


class _Quota(NamedTuple):
    name: str
    region: str
    """As the author is told."""


def backoff_key(terms: Terms, markets: Sequence[str]) -> str:
    """Jobs that may use different regions do not wait for one another."""
    regions = [] if terms.regions == (HOME,) else [region or "home" for region in terms.regions]
    return " ".join([terms.runner, *markets, *regions])


def answer_of(refusal: Refusal) -> str:
    """As `Backoff.answers` keeps it. Only its message tells the Free plan from other faults."""
    is_free_plan = "free tier" in refusal.message.lower()
    return f"{refusal.code[:80]}{_FREE_PLAN if is_free_plan else ''} ({refusal.kind})"


def cause_of(
    settings: CiSettings,
    shared: Shared,
    terms: Terms,
    waited: float,
    hosts: Collection[HostRecord],
    now: float,
) -> Optional[Cause]:
    """None unless every pool has refused since the last machine came."""
    markets = placement.markets(terms.purchase, waited, settings.deadlines.spot_wait_seconds)
    backoff = shared.backoffs.get(backoff_key(terms, markets))
    if backoff is None or not (backoff.failures or backoff.granted == 0):
        return None
    regions = [region for region in terms.regions if not outages.is_out(shared, region)]
    answers = [
        (_quota(settings, market, each.machine_type, each.region), answer)
        for market in markets
        for each in settings.runners[terms.runner].ladder
        if each.region in regions
        and (answer := backoff.answers.get(pool_key(market, each.machine_type, each.zone)))
    ]
    if not answers:
        return None
    may_be_ours = any("(quota)" in answer or "FreeAddresses" in answer for _, answer in answers)
    held = _held(settings, hosts, now) if may_be_ours else set()
    lasting = [(quota, answer) for quota, answer in answers if _lasts(quota, answer, held)]
    will_fall_back = terms.purchase == "spot-with-fallback" and "on-demand" not in markets
    if len(lasting) == len(answers) and backoff.granted == 0:
        return _fault(lasting, lasting=not will_fall_back)
    if all(answer.endswith("(quota)") for _, answer in answers):
        what = "The stack's own machines fill an EC2 quota. Jobs take turns, oldest first."
        return Cause("quota", what, _raise(answers))
    if not any(answer.endswith("(capacity)") for _, answer in answers):
        return Cause("launching", "EC2 has given no machine yet.", "If that lasts, look up its error code.")
    fix = "Wait, or give the runner more types or zones, or let its `purchase` use on-demand."
    if "on-demand" in markets:
        fix = "Wait, or give the runner more types or zones."
    if lasting:
        other = _fault(lasting, lasting=False)
        fix += f" Some pools refuse for another reason. {other.what} {other.fix}"
    return Cause("capacity", "EC2 has no machine to give at the moment.", fix)


def _held(settings: CiSettings, hosts: Collection[HostRecord], now: float) -> set[_Quota]:
    """The quotas of which the stack's own machines take a part."""
    holding = (
        h for h in hosts if h.machine_id and (h.ended_at is None or now - h.ended_at < _RELEASE_SECONDS)
    )
    return {
        _quota(settings, *kind)
        for kind in {(host.market, host.machine_type, host.region) for host in holding}
    }


def _lasts(quota: _Quota, answer: str, held: Collection[_Quota]) -> bool:
    """What the stack's own machines hold comes free when they end."""
    if answer.startswith(_VCPU_CODES):
        return quota not in held
    if answer.endswith("(quota)") or "FreeAddresses" in answer:
        return all(each.region != quota.region for each in held)
    return answer.endswith("(configuration)")


def _fault(answers: list[tuple[_Quota, str]], *, lasting: bool) -> Cause:
    # A zone that does not offer a type is no reason why the others refuse.
    answers = [each for each in answers if not each[1].startswith("Unsupported ")] or answers
    faults = [answer for _, answer in answers if answer.endswith("(configuration)")]
    quotas = [each for each in answers if each[1].endswith("(quota)")]
    if quotas and not any(_FREE_PLAN in answer for answer in faults):
        what = "The AWS account's EC2 quota leaves no room for one machine."
        return Cause("quota", what, _raise(quotas), lasting)
    what, fix = next((what, fix) for words, what, fix in _FAULTS if re.search(words, " ".join(faults)))
    return Cause("configuration", what, fix, lasting)


def _raise(answers: list[tuple[_Quota, str]]) -> str:
    names = {
        f'"{quota.name}"' if answer.startswith(_VCPU_CODES) else f"the quota behind {code(answer.split()[0])}"
        for quota, answer in answers
    }
    regions = " or ".join(sorted({quota.region for quota, _ in answers}))
    return f"In Service Quotas, in {regions}, raise {' or '.join(sorted(names))}."


def _quota(settings: CiSettings, market: str, machine_type: str, region: str) -> _Quota:
    standard = "Standard (A, C, D, H, I, M, R, T, Z)"
    name = next((name for start, name in _CLASSES.items() if machine_type.startswith(start)), standard)
    name = f"All {name} Spot Instance Requests" if market == "spot" else f"Running On-Demand {name} instances"
    return _Quota(name, settings.name_of(region) if settings.regions else "the stack's region")
