"""What an edit does to people: what they lose, labels that stop matching, wider access, who may run code."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spotwright.config import NetworkSpec
from spotwright.config.access import Access, HostAccess, MountSpec, RegistrySpec
from spotwright.config.stack import StackConfig
from spotwright.output.wording import count
from spotwright.plan.model import Plan
from spotwright.review.changes import SERVED, PolicyChange
from spotwright_runtime.ci.label import PREFIX
from spotwright_runtime.protocol.repo_policy import is_glob

# Any other key of `access` counts as a grant, and so does one that is added later.
_GRANTS_NOTHING = ("env", "scratch_gib")
_READ_ONLY = " (read-only)"
_GRANTS = {
    "read": "read",
    "write": "read and write",
    "secrets": "fetch the secret",
    "registries": "sign in to a registry with",
    "mounts": "mount",
    "kms_keys": "use the key",
    "submits_to": "send tasks to the pool",
    "policy_arns": "do all that is allowed by",
}


@dataclass(frozen=True)
class Consequence:
    target: str
    effect: str


def is_another_network(was: NetworkSpec, now: NetworkSpec) -> bool:
    return (was.cidr, was.private, set(was.subnet_ids)) != (now.cidr, now.private, set(now.subnet_ids))


def losses(old: StackConfig, new: StackConfig) -> Iterator[Consequence]:
    """Machines that end and results that are deleted, though no pool is replaced."""
    if is_another_network(old.network, new.network) and "aws" in old.clouds and "aws" in new.clouds:
        effect = "Machines cannot move to another network, so destroy the stack first. That ends them all."
        yield Consequence("network", effect)
    for name in sorted(old.pools.keys() & new.pools.keys()):
        before, after = old.pools[name], new.pools[name]
        if not before.managed and not after.managed and after.size.max < before.size.max:
            effect = f"It shrinks to {after.size.max}, so running machines end, busy or not."
            yield Consequence(f"pools.{name}.size", effect)
        days = after.work and after.work.keep_days
        if before.work and days and days < (before.work.keep_days or math.inf):
            effect = (
                f"Outputs and task records older than {count(days, 'day')} are deleted, also those there now."
            )
            yield Consequence(f"pools.{name}.work.keep_days", effect)
    if old.github and new.github and (minutes := new.github.lifetime_minutes) < old.github.lifetime_minutes:
        effect = f"Machines older than {minutes:g} minutes are ended, and the jobs on them fail."
        yield Consequence("github.lifetime_minutes", effect)


def broken_labels(
    old: StackConfig, new: StackConfig, after: Plan, policy: Sequence[PolicyChange]
) -> Iterator[Consequence]:
    """The configs must be resolved, so that `github.name` is the name in labels."""
    if old.github:
        lost = f"Every workflow whose label starts with `{PREFIX}{old.github.name}/` gets no machine"
        if not new.github:
            yield Consequence("github", f"It is removed. {lost}.")
        elif old.github.name != new.github.name:
            yield Consequence("github.name", f"{lost} until it says `{PREFIX}{new.github.name}/` instead.")
    kept = {name.lower() for name in new.runners}  # GitHub ignores a label's case.
    for name in sorted(old.runners):
        if name.lower() not in kept:
            effect = f"It is removed or renamed, so labels that end in `/runner={name}` are refused."
            yield Consequence(f"runners.{name}", effect)
    for change in policy:
        for repo in change.repos:
            if change.field == SERVED and not change.after:
                unless = ", unless another entry matches it" if is_glob(repo) and after.repos.repos else ""
                yield Consequence(
                    f"repos.{repo}", f"Jobs of {repos_text(repo)} no longer get machines{unless}."
                )
            elif change.field == "runner" and not change.after and after.repos.for_job(repo, "*").named:
                effect = (
                    f"It has no default runner{scope_text(change)}, so labels with no `/runner=` are refused."
                )
                yield Consequence(f"repos.{repo}", effect)


def new_code_sources(
    old: StackConfig, new: StackConfig, policy: Sequence[PolicyChange]
) -> Iterator[Consequence]:
    for change in sorted(policy, key=lambda change: change.field == SERVED):
        for repo in change.repos if change.after else ():
            if change.field == "forks":
                who = (
                    f"Whoever can open a pull request from a fork of {repos_text(repo)}{scope_text(change)}."
                )
                yield Consequence(f"repos.{repo}", who)
            elif change.field == SERVED:
                yield Consequence(f"repos.{repo}", f"Whoever can push a workflow to {repos_text(repo)}.")
    app = new.github
    if app and not (old.github and (old.github.app_id, old.github.api_url) == (app.app_id, app.api_url)):
        who = f"Those under `repos` that have installed the App `{app.app_id}` of `{app.api_url}`."
        yield Consequence("github", who)


def repos_text(repo: str) -> str:
    return f"any repository that falls under `{repo}`" if is_glob(repo) else f"`{repo}`"


def scope_text(change: PolicyChange) -> str:
    workflow = f" in the workflow `{change.workflow}`" if change.workflow else ""
    return workflow + (f" on `{change.event}`" if change.event else "")


def wider_access(old: StackConfig, new: StackConfig) -> Iterator[Consequence]:
    for name, pool in sorted(new.pools.items()):
        had = old.pools[name].access if name in old.pools else Access()
        yield from _new_grants(f"pools.{name}", "Its machines", had, pool.access)
    for name, runner in sorted(new.runners.items()):
        held = old.runners[name].access if name in old.runners else HostAccess()
        yield from _new_grants(f"runners.{name}", "Any job whose label names it", held, runner.access)
    if new.github and new.github.cache and not (old.github and old.github.cache):
        effect = "Jobs may now write to a cache in S3 and ECR, which later jobs of their repository read."
        yield Consequence("github.cache", effect)
    if new.github and new.github.shell and not (old.github and old.github.shell):
        effect = "Whoever may use Session Manager can now open a shell on a runner, and read a job's secrets."
        yield Consequence("github.shell", effect)
    if "aws" in new.clouds:
        yield from wider_network("network", old.network, new.network)
    if "azure" in new.clouds:
        if new.azure.ssh_public_key not in (None, old.azure.ssh_public_key):
            yield Consequence("azure.ssh_public_key", "Whoever holds the new key can log in to new machines.")
        if new.azure.queue_shared_keys and not old.azure.queue_shared_keys:
            yield Consequence("azure.queue_shared_keys", "An account key now opens the task queues.")
        if new.azure.controller_image != old.azure.controller_image:
            yield Consequence("azure.controller_image", "The new image runs with the controller's rights.")
        if new.azure.controller_environment_id not in (None, old.azure.controller_environment_id):
            yield Consequence("azure.controller_environment_id", "That environment now runs the controller.")
        if (old.azure.controller_role, new.azure.controller_role) == ("custom", "built-in"):
            text = "The controller may now manage every machine and list storage keys in the resource group."
            yield Consequence("azure.controller_role", text)


def wider_network(target: str, was: NetworkSpec, now: NetworkSpec) -> Iterator[Consequence]:
    if (was.private or was.subnet_ids) and not (now.private or now.subnet_ids):
        yield Consequence(target, "Machines are now in public subnets.")
    for group in now.security_group_ids:
        if group not in was.security_group_ids:
            effect = f"Machines now take whatever traffic `{group}` allows."
            yield Consequence(f"{target}.security_group_ids", effect)


def _new_grants(target: str, who: str, had: HostAccess, has: HostAccess) -> Iterator[Consequence]:
    for key in type(has).model_fields:
        for grant in _grants(has, key):
            if not _allows(had, key, grant):
                yield Consequence(
                    f"{target}.access.{key}", f"{who} may now {_GRANTS.get(key, 'use')} `{grant}`."
                )


def _grants(access: HostAccess, key: str) -> list[str]:
    value = None if key in _GRANTS_NOTHING else getattr(access, key)
    if not value:
        return []
    items = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
    return list(dict.fromkeys(map(_grant, items)))


def _grant(item: object) -> str:
    if isinstance(item, MountSpec):
        return item.source + _READ_ONLY * item.read_only
    return str(item.secret or item.id if isinstance(item, RegistrySpec) else item)


def _allows(access: HostAccess, key: str, grant: str) -> bool:
    if key == "mounts" and grant.removesuffix(_READ_ONLY) in _grants(access, key):
        return True
    if key not in ("read", "write"):
        return grant in _grants(access, key)
    places = (*access.write, *(access.read if key == "read" else ()))
    return any(f"{grant}/".startswith(f"{place.rstrip('/')}/") for place in places)
