"""Turns a runner's plan into the settings that its hosts run with."""

import hashlib
from collections.abc import Iterator

from spotwright.catalog.aws import WORKING_ROOM_GIB
from spotwright.delivery import runner_data
from spotwright.errors import ConfigError, Problem
from spotwright.plan.model import RunnerPlan
from spotwright_runtime.ci.host.settings import RegistryLogin, RunnerHostSettings
from spotwright_runtime.ci.settings import Deadlines


def runner_host_settings(
    plan: RunnerPlan,
    deadlines: Deadlines,
    *,
    store_url: str,
    bundle_sha256: str,
    parameter_prefix: str,
    log_prefix: str = "",
    home_region: str | None = None,
) -> RunnerHostSettings:
    """`home_region` has the store. By default it is the plan's own."""
    spec, access, home = plan.spec, plan.spec.access, home_region or plan.region
    return RunnerHostSettings(
        region=home,
        machine_region="" if plan.region == home else plan.region,
        store_url=store_url,
        bundle_sha256=bundle_sha256,
        parameter_prefix=parameter_prefix,
        log_prefix=log_prefix,
        gpu=plan.selection.has_nvidia_gpu,
        deadlines=deadlines,
        # A job must not get less room than it would have on the root disk.
        local_disk_gib=(spec.disk_gib or WORKING_ROOM_GIB) if spec.local_disk else None,
        packages=spec.packages,
        build_tools=spec.build_tools,
        boot_script=spec.user_data or "",
        env=dict(access.env),
        secrets=dict(access.secrets),
        registries=tuple(
            RegistryLogin(host, each.secret) for host, each in sorted(access.registries.items())
        ),
    )


def user_data_problems(plan: RunnerPlan) -> Iterator[Problem]:
    """Found now, since a preview does not know the addresses and so never renders the real thing."""
    digest = hashlib.sha256().hexdigest()
    bucket = hashlib.sha256(b"bucket").hexdigest()[:63]  # No name is longer, or compresses worse.
    settings = runner_host_settings(
        plan,
        Deadlines(),
        store_url=f"s3://{bucket}",
        bundle_sha256=digest,
        parameter_prefix=f"/spotwright/runners/{bucket}",
        log_prefix=f"logs/arn:aws-us-gov:ec2:{plan.region}:918273645019:instance/",
    )
    try:
        runner_data.render(settings)
    except ConfigError as error:
        for problem in error.problems:
            fix = "keep the script and `access.env` short, and let the script download the rest"
            yield Problem(("user_data",) if plan.spec.user_data else ("access",), problem.message, fix)
