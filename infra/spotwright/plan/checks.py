"""Settings that are each valid alone, but cannot work together or on their cloud."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import assert_never

from spotwright.clouds import Cloud
from spotwright.config.access import HostAccess
from spotwright.config.base import is_placeholder
from spotwright.config.ci import RunnerSpec
from spotwright.config.machines import Image
from spotwright.config.pools import PoolSpec, Work
from spotwright.errors import Problem
from spotwright.plan import azure
from spotwright.plan.access import access_problems
from spotwright.plan.disks import throughput_problems
from spotwright.plan.mounts import mount_problems
from spotwright_runtime.controller.deadlines import MARGIN_SHARE
from spotwright_runtime.tasks.listing import OVERDUE_SECONDS

MAX_USER_DATA_BYTES = 16 * 1024

_AWS_TAG = re.compile(r"[\w .:/=+@-]*")
_SECRET_NAME = re.compile(r"(SECRET|PASSWORD|TOKEN|(ACCESS|API|PRIVATE)_?KEY)$", re.IGNORECASE)
# What cloud-init acts on. It skips anything else without a word.
_BOOT_FORMATS = ("#!", "#cloud-", "#include", "## template:", "Content-Type:", "MIME-Version:")


def pool_problems(spec: PoolSpec) -> Iterator[Problem]:
    uses = [key for key in ("work", "dask", "service") if getattr(spec, key)]
    if len(uses) > 1:
        message = f"has {' and '.join(f'`{key}`' for key in uses)}; allowed: one of them"
        yield Problem((uses[1],), message, "make a pool for each")
    if spec.purchase == "spot-with-fallback" and not spec.managed:
        yield Problem(
            ("purchase",),
            "a fixed pool has no controller, and no cloud falls back from spot to on-demand by itself; "
            "allowed: spot, on-demand",
            "use `spot` with `size.on_demand_base`, or add `work` or `dask` to make the pool managed",
        )
    if spec.local_disk and not spec.runs_runtime:
        fix = "add one of them, or mount the disk in `user_data`"
        yield Problem(("local_disk",), "reaches only `work`, `dask` or `service`", fix)
    if spec.work:
        yield from _deadline_problems(spec.work)
    yield from access_problems(spec)
    yield from mount_problems(spec)
    match spec.cloud:
        case "aws":
            yield from _aws_problems(spec)
        case "azure":
            yield from _aws_only_keys(spec)
            yield from azure.problems(spec)
        case _:
            assert_never(spec.cloud)


def _deadline_problems(work: Work) -> Iterator[Problem]:
    if not work.deadline_hours:
        return
    path = ("work", "deadline_hours")
    if not work.minutes:
        fix = "add `work.minutes`, an estimate of how long a task takes"
        yield Problem(path, "needs a length, to tell how long a task can wait", fix)
    elif (wait_seconds := (work.deadline_hours * 60 - work.minutes) * 60) <= 0:
        message = f"is {work.deadline_hours * 60:g} minutes, so a task that takes {work.minutes:g} is late"
        yield Problem(path, message, "raise it, or lower `work.minutes`")
    elif wait_seconds > OVERDUE_SECONDS:
        message = f"lets a task wait over {OVERDUE_SECONDS // 86_400} days, and its message could expire"
        yield Problem(path, message, "lower it")


def _deadline_warnings(spec: PoolSpec) -> Iterator[Problem]:
    if not (spec.work and spec.work.deadline_hours):
        return
    if spec.effective_purchase == "spot":
        message = "is missed whenever spot runs short, since `purchase: spot` buys no on-demand to keep it"
        yield Problem(("work", "deadline_hours"), message, "use `purchase: spot-with-fallback`")
    # A reclamation can cost the work since the last checkpoint, or a whole run.
    longest = (spec.work.minutes or 0) * (1 + MARGIN_SHARE)
    least_hours = (longest + min(spec.work.checkpoint_minutes or longest, longest)) / 60
    if spec.effective_purchase == "spot-with-fallback" and spec.work.deadline_hours <= least_hours:
        message = "leaves no time to recover from a reclamation, so tasks start on on-demand, at its price"
        fix = f"raise it well above {least_hours:.3g}"
        checkpoint = "" if spec.work.checkpoint_minutes else ", or checkpoint and set `checkpoint_minutes`"
        yield Problem(("work", "deadline_hours"), message, fix + checkpoint)
    if spec.work.keep_days and spec.work.keep_days * 24 < spec.work.deadline_hours:
        message = "is less than `deadline_hours`, so the record of a task that waits for spot can be deleted"
        yield Problem(("work", "keep_days"), message, "raise it")


def _aws_only_keys(spec: PoolSpec) -> Iterator[Problem]:
    if spec.price_factor:
        yield Problem(
            ("price_factor",),
            "is for AWS only: Azure pools pay up to the on-demand price, so price never evicts them",
            "remove it",
        )
    if spec.disk_throughput_mibps:
        yield Problem(
            ("disk_throughput_mibps",),
            "is for AWS only: an Azure pool's root disk is a Standard SSD, whose speed cannot be set",
            "remove it, and use `local_disk: true` for fast scratch",
        )
    if spec.dask:
        yield Problem(("dask",), "is for AWS only", "set `cloud: aws`")
    if spec.interruption_drill:
        fix = "remove it, and run `az vm simulate-eviction` on a machine"
        yield Problem(("interruption_drill",), "is for AWS only", fix)


def _aws_problems(spec: PoolSpec) -> Iterator[Problem]:
    yield from aws_image_problems(spec.image)
    if spec.local_disk or not spec.access.scratch_gib:
        yield from throughput_problems(spec.disk_throughput_mibps, spec.disk_gib)
    elif spec.disk_gib:
        yield from throughput_problems(spec.disk_throughput_mibps, spec.disk_gib + spec.access.scratch_gib)
    if (size := len((spec.user_data or "").encode())) > MAX_USER_DATA_BYTES:
        yield Problem(
            ("user_data",),
            f"is {size:,} bytes; allowed: up to {MAX_USER_DATA_BYTES:,}",
            "keep the script short, and let it download the rest",
        )


def aws_image_problems(image: Image | None) -> Iterator[Problem]:
    if image and image.is_known and not image.is_for_aws:
        fix = "give an AMI id, `owner` with `name`, or an SSM `parameter`"
        yield Problem(("image",), "is not an AWS image", fix)


def pool_warnings(spec: PoolSpec) -> Iterator[Problem]:
    if not spec.managed and "min" in spec.size.model_fields_set and spec.size.min != spec.size.max:
        message = f"does nothing: a fixed pool always has its `max` of {spec.size.max}"
        yield Problem(("size", "min"), message, "remove it, or add `work` to make the pool managed")
    if spec.user_data and not (spec.user_data.startswith(_BOOT_FORMATS) or is_placeholder(spec.user_data)):
        message = "does not start with `#!` or `#cloud-config`, so cloud-init will not run it"
        yield Problem(("user_data",), message, "make `#!/bin/sh` its first line")
    if spec.price_factor and spec.effective_purchase == "on-demand":
        yield Problem(("price_factor",), "does nothing in an on-demand pool", "remove it")
    yield from access_warnings(spec.access)
    yield from _deadline_warnings(spec)
    if not spec.managed and "scaling" in spec.model_fields_set:
        yield Problem(("scaling",), "does nothing in a fixed pool", "remove it, or add `work` or `dask`")


def access_warnings(access: HostAccess) -> Iterator[Problem]:
    for name in filter(_SECRET_NAME.search, access.env):
        message = "looks like a secret, and `env` goes into user data, which is not secret"
        yield Problem(("access", "env", name), message, "move it to `access.secrets`")


def runner_problems(spec: RunnerSpec) -> Iterator[Problem]:
    yield from aws_image_problems(spec.image)
    yield from access_problems(spec)
    yield from throughput_problems(spec.disk_throughput_mibps, spec.disk_gib)
    script = spec.user_data or ""
    if script.startswith("#!") and script.partition("\n")[0].endswith("\r"):
        message = "has Windows line ends, so a host cannot run the program on its `#!` line"
        yield Problem(("user_data",), message, "save it with Unix line ends (LF)")
    if script.lstrip().startswith(_BOOT_FORMATS) and not script.lstrip().startswith("#!"):
        message = "is for cloud-init, and a runner's must be a script"
        yield Problem(("user_data",), message, "write it as shell commands, and list packages in `packages`")


def runner_warnings(spec: RunnerSpec) -> Iterator[Problem]:
    yield from access_warnings(spec.access)
    script = spec.user_data or ""
    if script.lstrip().startswith("#!") and not script.startswith("#!"):
        message = "has space before its `#!`, so that line is ignored and the script runs under `bash -e`"
        yield Problem(("user_data",), message, "make `#!` its first two characters")


def tag_problems(tags: Mapping[str, str], clouds: frozenset[Cloud]) -> Iterator[Problem]:
    for (key, value), cloud in product(tags.items(), sorted(clouds)):
        match cloud:
            case "aws":
                is_refused = not _AWS_TAG.fullmatch(key + value)
                why = "IAM refuses; allowed: letters, digits, spaces and _ . : / = + - @"
            case "azure":
                is_refused = bool(re.search(r"[<>%&\\?/]", key))
                why = "Azure refuses in a tag's name: one of < > % & \\ ? /"
            case _:
                assert_never(cloud)
        if is_refused:
            yield Problem(("tags", key), f"has a character that {why}", "remove or replace it")
