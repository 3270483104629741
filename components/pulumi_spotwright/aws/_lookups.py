"""Asks the account what only it knows. Every call goes through its parent's provider.

A `region` of None is the provider's own.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import pulumi
import pulumi_aws as aws
from pulumi.runtime.settings import get_monitor

from spotwright.errors import ConfigError, KeyPath, Problem
from spotwright.plan.offerings import Offerings

P = ParamSpec("P")
T = TypeVar("T")
_Parent = pulumi.Resource | None

_CHECK_ACCESS = "check the AWS credentials, and that they may make this call"


def remembered(look_up: Callable[Concatenate[_Parent, P], T]) -> Callable[Concatenate[_Parent, P], T]:
    """Asks each provider once in a run, since the program stands still during every lookup."""
    answers: WeakKeyDictionary[object, dict[object, T]] = WeakKeyDictionary()

    def once(parent: _Parent, /, *args: P.args, **keywords: P.kwargs) -> T:
        provider = parent.get_provider("aws:index:any") if parent else None
        known, key = answers.setdefault(provider or get_monitor(), {}), (args, *keywords.items())
        if key not in known:
            known[key] = look_up(parent, *args, **keywords)
        return known[key]

    return once


@contextmanager
def lookup_errors(path: KeyPath, what: str, fix: str = _CHECK_ACCESS) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # The SDK raises a bare Exception for whatever a provider refuses.
        said = " ".join(str(error).split())
        raise ConfigError([Problem(path, f"{what} could not be looked up: {said}", fix)]) from None


@remembered
def region(parent: _Parent) -> str:
    with lookup_errors((), "the provider's region"):
        name = aws.get_region(opts=pulumi.InvokeOptions(parent=parent)).region
    if not name:
        message = "the provider's settings are not known yet, so its zones cannot be looked up"
        raise ConfigError([Problem((), message, "first create what the provider depends on, with --target")])
    return name


@remembered
def partition(parent: _Parent) -> str:
    with lookup_errors((), "the provider's partition"):
        return aws.get_partition(opts=pulumi.InvokeOptions(parent=parent)).partition


@remembered
def default_tags(parent: _Parent) -> dict[str, str]:
    """Without any that has our prefix, by which the controllers know their machines."""
    with lookup_errors((), "the provider's default tags"):
        found = aws.get_default_tags(opts=pulumi.InvokeOptions(parent=parent)).tags or {}
    return {key: value for key, value in sorted(found.items()) if not key.startswith("spotwright:")}


@remembered
def zones(parent: _Parent, region: str | None) -> tuple[str, ...]:
    """Without Local Zones. State is not a filter: an impaired zone must not lose its subnet."""
    fix = _CHECK_ACCESS + (", and that the account has enabled the region" if region else "")
    with lookup_errors((), "the region's zones", fix):
        found = aws.get_availability_zones(
            filters=[{"name": "opt-in-status", "values": ["opt-in-not-required"]}],
            region=region,
            opts=pulumi.InvokeOptions(parent=parent),
        )
    return tuple(sorted(name for name in found.names if re.fullmatch(r"[a-z-]+-\d+[a-z]", name)))


@remembered
def offerings(
    parent: _Parent, region_name: str, usable: tuple[str, ...], types: tuple[str, ...]
) -> Offerings:
    listed = sorted({name.strip().lower() for name in types})
    with lookup_errors((), "the types on offer"):
        offerings = aws.ec2.get_instance_type_offerings(
            location_type="availability-zone",
            filters=[{"name": "instance-type", "values": listed}] if listed else None,
            region=region_name,
            opts=pulumi.InvokeOptions(parent=parent),
        )
    offered = defaultdict(list)
    for name, zone in sorted(zip(offerings.instance_types or (), offerings.locations or (), strict=True)):
        if zone in usable:
            offered[name].append(zone)
    return Offerings("aws", region_name, usable, lambda name: tuple(offered.get(name, ())), from_account=True)


def subnets(parent: _Parent, ids: Sequence[str], region: str | None = None) -> tuple[str, dict[str, str]]:
    """The subnets' VPC, and the first subnet of each zone: a fleet refuses two in one."""
    with lookup_errors(("subnet_ids",), "a subnet", "check the ids, and that they are in this region"):
        opts = pulumi.InvokeOptions(parent=parent)
        found = [aws.ec2.get_subnet(id=each, region=region, opts=opts) for each in ids]
    vpcs = sorted({subnet.vpc_id for subnet in found})
    if len(vpcs) != 1:
        message = f"must be in one VPC, and are in: {', '.join(vpcs) or 'none'}"
        raise ConfigError([Problem(("subnet_ids",), message, "give one subnet for each zone of one VPC")])
    return vpcs[0], dict(sorted({subnet.availability_zone: subnet.id for subnet in reversed(found)}.items()))
