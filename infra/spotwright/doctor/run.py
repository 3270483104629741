"""Connects to each cloud of a stack, and gathers the results."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, assert_never

from spotwright.config.base import ENCRYPTED
from spotwright.config.files import Stack, find_project, read_settings
from spotwright.deployed.connect import azure_tokens, open_sandbox
from spotwright.doctor.azure.account import MANAGEMENT_URL, Subscription
from spotwright.doctor.azure.checks import check_azure
from spotwright.doctor.azure.controller import check_controller
from spotwright.doctor.demand import aws_parts
from spotwright.doctor.results import Check, Diagnosis, Unanswered
from spotwright.errors import InputError
from spotwright.load import plan_stack
from spotwright.parsing import yamlfile
from spotwright.plan.aws import networks
from spotwright.plan.azure_job import is_controlled
from spotwright.project.installation import optional

if TYPE_CHECKING:
    from spotwright.doctor.aws.account import Account

_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def diagnose(stack: Stack, *, sandbox: bool = False, subscription: str | None = None) -> Diagnosis:
    plan = plan_stack(stack)
    project = find_project(stack.path.parent) if stack.path else None
    settings = read_settings(yamlfile.load(stack.path), project).values if stack.path else {}
    stack_tag = f"{project.get('name', '') if project else 'spotwright'}/{stack.name}"
    found = Diagnosis()
    for cloud in sorted(stack.config.clouds):
        region = stack.config.region(cloud) or ""
        match cloud:
            case "aws":
                if not aws_parts(plan):
                    continue
                regions = list(networks(stack.config))
                account = _sign_in(regions, settings, sandbox)
                from spotwright.doctor.aws.checks import check_aws

                found.accounts[cloud] = f"account {account.id}, {', '.join(regions)}"
                if not sandbox and settings.keys() & {"aws:assumeRole", "aws:assumeRoles", "aws:accessKey"}:
                    reason = "the stack gives Pulumi credentials of its own, which may be for another account"
                    found.results.append(Check(cloud, "account", account.id).not_checked(reason))
                found.results += check_aws(account, stack, plan, stack_tag)
            case "azure":
                if sandbox:
                    reason = "the sandbox has no Azure quotas or sizes"
                    found.results.append(Check(cloud, "account", "the subscription").not_checked(reason))
                    continue
                chosen = _subscription_id(subscription, settings)
                azure = Subscription(chosen, region, partial(azure_tokens(), MANAGEMENT_URL), MANAGEMENT_URL)
                found.accounts[cloud] = f"subscription {azure.id}, {region}"
                found.results += check_azure(azure, plan, stack_tag)
                if any(is_controlled(pool.spec, stack.config.azure) for pool in plan.pools.values()):
                    found.results += check_controller(azure, stack.config.azure)
            case _:
                assert_never(cloud)
    return found


def _sign_in(regions: Sequence[str], settings: Mapping[str, Any], sandbox: bool) -> "Account":
    """At home, or if that region is down, in any other."""
    try:
        return _aws_account(regions[0], settings, sandbox)
    except InputError:
        for region in regions[1:]:
            with contextlib.suppress(InputError):
                return _aws_account(region, settings, sandbox)
        raise


def _aws_account(region: str, settings: Mapping[str, Any], sandbox: bool) -> "Account":
    boto3, errors = optional("boto3", "aws"), optional("botocore.exceptions", "aws")
    from spotwright.doctor.aws.account import UNREACHABLE, Account

    try:
        if sandbox:
            keys = optional("spotwright_sandbox.engine.environment", "sandbox")
            session = boto3.Session(keys.ACCESS_KEY, keys.SECRET_KEY)
            account = Account(session, region, endpoint_url=open_sandbox().endpoint)
        else:
            account = Account(boto3.Session(profile_name=settings.get("aws:profile")), region)
        account.ask("sts:GetCallerIdentity")  # It needs no permission, so it tests the credentials alone.
    except (Unanswered, errors.BotoCoreError) as error:
        if isinstance(error, Unanswered) and error.code == UNREACHABLE:
            fix = "Check the network, HTTPS_PROXY, AWS_CA_BUNDLE and AWS_ENDPOINT_URL."
            raise InputError(f"Cannot reach AWS: {str(error).rstrip('.')}. {fix}") from None
        fix = "Set AWS_PROFILE, or run `aws sso login` or `aws configure`."
        raise InputError(f"Cannot sign in to AWS: {str(error).rstrip('.')}. {fix}") from None
    return account


def _subscription_id(given: str | None, settings: Mapping[str, Any]) -> str:
    """In the provider's order: the stack file, the environment, then the Azure CLI's default."""
    found = given or settings.get("azure-native:subscriptionId") or os.environ.get("ARM_SUBSCRIPTION_ID")
    if not found and (az := shutil.which("az")):
        command = [az, "account", "show", "--query", "id", "--output", "tsv"]
        found = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True
        ).stdout.strip()
    if not found or found == ENCRYPTED:
        raise InputError(
            "Cannot tell which Azure subscription to check. Give --subscription, or run `az login`."
        )
    if not _GUID.fullmatch(str(found)):
        raise InputError(f"`{found}` is not a subscription's id. `az account list` shows yours.")
    return str(found)
