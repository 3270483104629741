"""What a stack names in its owner's AWS account, of which the emulator has nothing. Imports no moto."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from spotwright.config import NetworkSpec
from spotwright.plan.model import Plan, PoolPlan, RunnerPlan
from spotwright_sandbox.market import post

# No bucket's name starts with an underscore, so this path hides none.
STAND_INS_PATH = "/_spotwright/stand-ins"


@dataclass(frozen=True)
class NamedImage:
    architecture: str
    """That of the machines that boot it."""
    id: str | None = None
    owner: str | None = None
    name: str | None = None
    parameter: str | None = None


@dataclass(frozen=True)
class Named:
    subnets: tuple[str, ...] = ()
    security_groups: tuple[str, ...] = ()
    images: tuple[NamedImage, ...] = ()
    zones: tuple[str, ...] = ()
    """Those that pools ask for by name, where the subnets must therefore be."""


def named_in_plan(network: NetworkSpec, plan: Plan) -> Named:
    return _named(network, [part for part in plan.parts.values() if part.cloud == "aws"])


def named_elsewhere(plan: Plan) -> dict[str, Named]:
    """By each of the runners' other regions."""
    return {
        region: _named(
            own.network or NetworkSpec(),
            [each.elsewhere[region] for each in plan.runners.values() if region in each.elsewhere],
        )
        for region, own in (plan.github.regions if plan.github else {}).items()
    }


def _named(network: NetworkSpec, parts: Sequence[PoolPlan | RunnerPlan]) -> Named:
    images = [
        NamedImage(part.selection.arch, image.id, image.owner, image.name, image.parameter)
        for part in parts
        if (image := part.spec.image)
    ]
    narrowest_first = sorted((part.zones for part in parts), key=len)
    zones = dict.fromkeys(zone for each in narrowest_first for zone in each)
    return Named(network.subnet_ids, network.security_group_ids, tuple(dict.fromkeys(images)), tuple(zones))


def named_in_text(texts: Iterable[str]) -> Named:
    """For a program of the user's own, whose lookups cannot be known before it runs."""
    text = "\n".join(texts)

    def ids(prefix: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(re.findall(rf"\b{prefix}-(?:[0-9a-f]{{17}}|[0-9a-f]{{8}})\b", text)))

    return Named(ids("subnet"), ids("sg"), tuple(NamedImage("x86_64", each) for each in ids("ami")))


def provide_stand_ins(endpoint: str, region: str, named: Named) -> tuple[str, ...]:
    """Makes up what the emulator lacks. Returns a line about each named thing that is made up."""
    if not (named.subnets or named.security_groups or named.images):
        return ()
    request = {"region": region, **asdict(named)}
    return tuple(json.loads(post(endpoint, STAND_INS_PATH, request, "the stack's subnets and images")))
