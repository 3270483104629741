"""The Pulumi program: declares everything in the current stack's config."""

import os
from pathlib import Path
from typing import assert_never

import pulumi
from pulumi.runtime import config as engine_config

from pulumi_spotwright._common import config_errors, warn
from pulumi_spotwright._deployed import deployed_regions, last_outputs
from pulumi_spotwright._rules import enforce
from spotwright.clouds import Cloud
from spotwright.config import Machines
from spotwright.config.files import Stack, find_project, stack_files
from spotwright.deployed.edits import former_stores, losses
from spotwright.deployed.outputs import StackOutputs
from spotwright.errors import ConfigError
from spotwright.load import plan_stack, stack_from_engine
from spotwright.plan.edits import key_changes, region_changes
from spotwright.plan.offerings import Offerings, catalog_offerings
from spotwright.project.installation import MissingExtra, require
from spotwright.rules.from_plan import check_stack

_NEEDS: dict[Cloud, tuple[str, ...]] = {
    "aws": ("pulumi_aws", "boto3", "rsa"),
    "azure": ("pulumi_azure_native",),
}


def declare_stack(stack_file: Path | None = None) -> None:
    """Declares the stack's pools and runners, and exports what identifies them.

    Nothing is declared unless the whole config is sound. `stack_file` only supplies line numbers and the
    folder of a relative `repos_file`; by default it is the stack's file in the project.
    """
    with config_errors():
        stack = _current_stack(stack_file)
        config, survey = stack.config, None
        try:
            for cloud in sorted(config.clouds):
                require(cloud, *_NEEDS[cloud])
            # Before any lookup, which would already give the provider its new region.
            deployed = last_outputs()
            if moves := list(region_changes(deployed_regions(deployed), config)):
                raise ConfigError(moves)
            if rekeyed := list(key_changes(deployed.get("data_kms_key_arn"), config)):
                raise ConfigError(rekeyed)
            # Each cloud's modules are loaded only if used, so that a stack needs no other cloud's SDK.
            if "aws" in config.clouds and config.aws_region:
                from pulumi_spotwright.aws.stack import Survey

                survey = Survey(config)

            def find_offerings(cloud: Cloud, region: str, machines: Machines) -> Offerings:
                if survey and cloud == "aws":
                    return survey.offerings(region, machines)
                return catalog_offerings(cloud, region)

            plan = plan_stack(stack, find_offerings)
            images = survey.images(plan) if survey else {}
        except MissingExtra as error:
            raise pulumi.RunError(str(error)) from None
        except ConfigError as error:
            raise ConfigError(stack.located(error.problems)) from None
    warn(plan.warnings)
    enforce(check_stack(stack, plan))
    warn(losses(deployed, config, stack.name))

    outputs: StackOutputs[pulumi.Input[str]] = {"pools": {}, "former_stores": former_stores(deployed, config)}
    for cloud in sorted(config.clouds):
        match cloud:
            case "aws":
                from pulumi_spotwright.aws import stack as aws

                declared = aws.declare(config, plan, images)
            case "azure":
                from pulumi_spotwright.azure import stack as azure

                declared = azure.declare(config, plan)
            case _:
                assert_never(cloud)
        outputs |= {**declared, "pools": outputs["pools"] | declared["pools"]}
    for name, value in outputs.items():
        if value:
            pulumi.export(name, value)


def _current_stack(path: Path | None) -> Stack:
    name = pulumi.get_stack()
    if path is None and (named := os.environ.get("SPOTWRIGHT_STACK_FILE")):
        path = Path(named)
    elif path is None and (project := find_project(Path.cwd())):
        path = stack_files(project.stacks_folder).get(name)
    # Config() can only be asked for keys by name, and unknown keys must be found too.
    values = {**engine_config.get_config_env(), **engine_config.CONFIG.get()}
    secret_keys = {
        *engine_config.get_config_secret_keys_env(),
        *filter(engine_config.is_config_secret, values),
    }
    return stack_from_engine(name, values, sorted(secret_keys), path)
