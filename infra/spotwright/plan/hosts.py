"""Turns a pool's plan into the settings that its hosts and its controller run with."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from spotwright.config.pools import PoolSpec
from spotwright.delivery import user_data
from spotwright.errors import ConfigError, Problem
from spotwright.plan import azure
from spotwright.plan.access import ECR_IMAGE
from spotwright.plan.aws import overrides
from spotwright.plan.model import PoolPlan
from spotwright.plan.mounts import host_mounts
from spotwright_runtime.controller.settings import ControllerSettings, FleetOverride, ScaleSet
from spotwright_runtime.protocol.host_settings import (
    DaskSettings,
    HostSettings,
    Registry,
    SlotLimits,
    WorkSettings,
)

# Of the memory that a type is sold with. The system sees about 95% of that, and the worker needs some.
SLOT_MEMORY_SHARE = 0.85


@dataclass(frozen=True, kw_only=True)
class Addresses:
    """What is known only once the pool's other resources exist."""

    store_url: str
    bundle_sha256: str
    queue_url: str = ""
    dead_letter_queue_url: str = ""
    submits_to: Mapping[str, str] = field(default_factory=dict)
    scheduler_address: str = ""
    client_id: str | None = None
    telemetry_url: str | None = None


def host_settings(plan: PoolPlan, addresses: Addresses, *, scheduler: bool = False) -> HostSettings:
    """For a pool with `work`, `dask` or `service`. `scheduler` asks for its Dask scheduler's."""
    spec, access = plan.spec, plan.spec.access
    selection = plan.scheduler.selection if scheduler and plan.scheduler else plan.selection
    duty: Literal["work", "service", "dask-scheduler", "dask-worker"] = "work" if spec.work else "service"
    if spec.dask:
        duty = "dask-scheduler" if scheduler else "dask-worker"
    runs = spec.work or spec.service
    return HostSettings(
        pool=plan.name,
        cloud=plan.cloud,
        region=plan.region,
        duty=duty,
        store_url=addresses.store_url,
        bundle_sha256=addresses.bundle_sha256,
        image=spec.container_image,
        command=runs.command if runs else (),
        slots_by_type={choice.name: choice.weight for choice in selection.choices if choice.weight > 1},
        gpu=selection.has_gpu,
        env=dict(access.env),
        secrets=dict(access.secrets),
        registries=_registries(plan),
        submits_to=dict(addresses.submits_to),
        client_id=addresses.client_id,
        telemetry_url=addresses.telemetry_url,
        work=_work(plan, addresses),
        dask=DaskSettings(addresses.scheduler_address) if spec.dask else None,
        mounts=() if scheduler else host_mounts(spec, plan.region),
        local_disk_gib=None if scheduler else local_disk_gib(spec),
        slot_limits=slot_limits(plan),
    )


def user_data_problems(plan: PoolPlan) -> tuple[Problem, ...]:
    """Found now, since a preview does not know the addresses and so never renders the real thing."""
    queue = f"https://sqs.{plan.region}.amazonaws.com/123456789012/{plan.name}"
    # They compress as AWS's do. Its limit is a quarter of Azure's.
    addresses = Addresses(
        store_url=f"s3://spotwright-{plan.name}-20260102030405060708090a0b",
        bundle_sha256=hashlib.sha256().hexdigest(),
        queue_url=f"{queue}-tasks-1a2b3c4",
        dead_letter_queue_url=f"{queue}-dead-5d6e7f8",
        submits_to={name: f"{queue}{name}-tasks-9c8b7a6" for name in plan.spec.access.submits_to},
        scheduler_address="10.123.145.167",
    )
    try:
        user_data.render(host_settings(plan, addresses), plan.spec.user_data)
    except ConfigError as error:
        return error.problems
    return ()


def scratch_gib(plan: PoolPlan) -> int:
    """What `access.scratch_gib` adds to the root disk, which every type shares."""
    if plan.spec.local_disk:
        return 0
    return (plan.spec.access.scratch_gib or 0) * max(choice.weight for choice in plan.selection.choices)


def local_disk_gib(spec: PoolSpec) -> int | None:
    """What each slot needs of a local disk."""
    return (spec.access.scratch_gib or 1) if spec.local_disk else None


def slot_limits(plan: PoolPlan) -> SlotLimits | None:
    """The most that every type can give. None leaves each host to share out what it has."""
    known = [choice for choice in plan.selection.choices if choice.known]
    if not (plan.spec.work and plan.spec.work.slot_limits and known):
        return None
    memory_gib = min(choice.machine.memory_gib / choice.weight for choice in known)
    return SlotLimits(
        cpus=max(1, min(choice.machine.vcpus // choice.weight for choice in known)),
        memory_bytes=int(memory_gib * SLOT_MEMORY_SHARE * 1024) << 20,
    )


def _registries(plan: PoolPlan) -> tuple[Registry, ...]:
    secrets = {host: registry.secret for host, registry in plan.spec.access.registries.items()}
    if plan.cloud == "aws" and (ecr := ECR_IMAGE.fullmatch(plan.spec.container_image or "")):
        secrets.setdefault(ecr["host"], None)
    return tuple(Registry(host, secret) for host, secret in sorted(secrets.items()))


def _work(plan: PoolPlan, addresses: Addresses) -> WorkSettings | None:
    work = plan.spec.work
    if not work:
        return None
    return WorkSettings(
        queue_url=addresses.queue_url,
        dead_letter_queue_url=addresses.dead_letter_queue_url,
        max_attempts=work.max_attempts,
        max_lost=work.effective_max_lost,
        no_retry_exit_codes=work.no_retry_exit_codes,
        checkpoint_seconds=work.checkpoint_minutes and work.checkpoint_minutes * 60,
        timeout_seconds=work.timeout_minutes and work.timeout_minutes * 60,
        memory_gib=work.memory_gib,
        deadline_seconds=work.deadline_hours and work.deadline_hours * 3600,
        task_seconds=work.deadline_hours and work.minutes and work.minutes * 60,
    )


@dataclass(frozen=True, kw_only=True)
class ControllerAddresses:
    """What is known only once the pool's other resources exist."""

    fleet_id: str = ""
    group_name: str = ""
    scale_sets: tuple[ScaleSet, ...] = ()
    queue_url: str | None = None
    scheduler_group_name: str | None = None
    subnets: Mapping[str, str] = field(default_factory=dict)
    """Subnet ids by zone name: every zone that `zones: best` may choose."""


def _boot_seconds(plan: PoolPlan) -> float:
    """Azure's extension installs an A10's driver after the boot, and may reboot."""
    sets = azure.scale_sets(plan) if plan.cloud == "azure" and not plan.spec.image else ()
    slow = any(azure.default_image(plan, each).needs_driver_extension for each in sets)
    return ControllerSettings.boot_seconds * (2 if slow else 1)


def controller_settings(plan: PoolPlan, addresses: ControllerAddresses) -> ControllerSettings:
    size, scaling, work, subnets = plan.spec.size, plan.spec.scaling, plan.spec.work, addresses.subnets
    moves = plan.cloud == "aws" and plan.spec.zones == "best"
    placements = overrides(plan, tuple(sorted(subnets))) if moves else ()
    return ControllerSettings(
        pool=plan.name,
        purchase=plan.purchase,
        fleet_id=addresses.fleet_id,
        group_name=addresses.group_name,
        scale_sets=addresses.scale_sets,
        min_slots=size.min,
        max_slots=size.max,
        base_slots=size.on_demand_base,
        slots_by_type={choice.name: choice.weight for choice in plan.selection.choices},
        queue_url=addresses.queue_url or None,
        scheduler_group_name=addresses.scheduler_group_name or None,
        tasks_per_slot=scaling.tasks_per_slot,
        idle_seconds=scaling.idle_minutes * 60,
        fallback_after_seconds=scaling.fallback_after_minutes * 60,
        boot_seconds=_boot_seconds(plan),
        knows_deadlines=True,
        deadline_seconds=work.deadline_hours * 3600 if work and work.deadline_hours else None,
        task_seconds=work.minutes * 60 if work and work.minutes else None,
        checkpoint_seconds=work.checkpoint_minutes * 60 if work and work.checkpoint_minutes else None,
        best_zone_among=tuple(
            FleetOverride(
                machine_type=each.choice.name,
                zone=each.zone,
                subnet_id=subnets[each.zone],
                priority=each.priority,
                max_price=each.max_price,
            )
            for each in placements
        ),
    )
