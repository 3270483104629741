"""Why a group's jobs wait, and what would cure it. Pure, so check runs and `runners status` say the same.

A check run may be public, so nothing here quotes AWS's own messages, which can name the account.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Union

from spotwright_runtime.ci.control import admission, caps, launch_causes, outages, registration_causes
from spotwright_runtime.ci.control.cause import Cause
from spotwright_runtime.ci.control.demand import Group
from spotwright_runtime.ci.control.markdown import code
from spotwright_runtime.ci.control.records import BootFailures, HostRecord, JobRecord, RunRecord, Shared
from spotwright_runtime.ci.settings import CiSettings
from spotwright_runtime.protocol.repo_policy import RepoRules

__all__ = ["Cause", "cause_of", "of_boots", "unserved_jobs"]

_GROUP_FIX = (
    'With `github.organization`, check the runner group\'s "Workflow access" and "Repository access", '
    "under the organisation's Settings > Actions > Runner groups. Otherwise see githubstatus.com."
)
_OUTAGE_FIX = (
    "Wait, or let the job use another region. `spotwright runners status` gives the error, "
    "and the AWS Health Dashboard lists outages."
)
# By words of the reason. The first that is found counts.
_BOOT_FIXES = (
    (
        "turned away",
        "A job of another run or repository asked for this run's label, and ran no step. "
        "Have it build its label from `github.run_id` and `github.run_attempt`.",
    ),
    ("gave it no job", _GROUP_FIX),
    ("boot script|user_data", "Fix the runner's `user_data` in the stack."),
    ("packages", "Check the runner's `packages` in the stack, and that its subnets reach the mirrors."),
    ("secret", "Check that each secret under the runner's `access` exists, and that its role may read it."),
    ("gpu|nvidia|driver", "Give the runner an `image` whose driver supports its GPUs."),
    (
        "not online",
        "Check that the runner's `image` boots and runs cloud-init, and that its subnets reach GitHub "
        "and AWS.",
    ),
)


def cause_of(
    settings: CiSettings, shared: Shared, group: Group, hosts: Collection[HostRecord], now: float
) -> Cause:
    """`group` is one of `demand.groups` that has queued jobs, and `hosts` are all of the stack's."""
    run = group.run
    terms = group.terms or _admit(settings, run, group.label)
    if isinstance(terms, Cause):
        return terms
    group = replace(group, terms=terms)
    error = registration_causes.error_of(shared, run.repo)
    if error and (error.refused or not group.cannot_boot):
        return registration_causes.cause_of(settings, error)
    boots, unserved = run.boots.get(group.label), unserved_jobs(group)
    if boots and group.cannot_boot:
        return of_boots(boots)
    out = [region for region in terms.regions if outages.is_out(shared, region)]
    news = " ".join(outages.describe(shared, region, settings.name_of(region)) for region in out)
    if len(out) == len(terms.regions) and (unserved or any(not host.online_at for host in group.ready)):
        return Cause("outage", news, _OUTAGE_FIX)
    cap, refused = run.capped.get(group.label), None
    if unserved and not cap:  # Under a cap nothing is tried, so EC2's last answers may be old.
        refused = launch_causes.cause_of(settings, shared, terms, now - unserved[0].queued_at, hosts, now)
    if refused and out:
        refused = replace(refused, what=f"{news} Elsewhere: {refused.what}", lasting=False)
    if refused and refused.lasting:
        return refused
    if boots and boots.count:
        return of_boots(boots)
    if not unserved:
        return Cause("booting", "Its machine is starting.")
    if cap:
        return Cause("cap", caps.describe(cap), f"If the wait is too long, raise {code(cap.setting)}.")
    return refused or Cause("launching", "No pool has refused yet.")


def unserved_jobs(group: Group) -> list[JobRecord]:
    """The queued jobs for which no machine is on its way."""
    return group.queued[sum(host.machine_id is not None for host in group.ready) :]


def _admit(settings: CiSettings, run: RunRecord, label: str) -> Union[admission.Terms, Cause]:
    if run.origin is None:
        return Cause("unread", "Its run has not been read from GitHub yet.")
    policy = admission.policy_of(RepoRules(settings.repos, settings.policy), run.repo, run.origin)
    if not policy.named:
        return Cause("refused", "The stack does not name its repository.", "Add it to `repos`.", lasting=True)
    verdict = admission.admit(settings, policy, run, run.origin, label)
    return verdict if isinstance(verdict, admission.Terms) else Cause("refused", verdict.why, lasting=True)


def of_boots(boots: BootFailures) -> Cause:
    fixes = (fix for words, fix in _BOOT_FIXES if re.search(words, boots.reason.lower()))
    fault = (
        "got none of its jobs" if re.search("turned away|gave it no job", boots.reason) else "failed to boot"
    )
    return Cause(
        "boot-failed",
        f"A machine {fault}." if boots.count == 1 else f"{boots.count} machines in a row {fault}.",
        next(fixes, "Fix the runner's image or network in the stack."),
        lasting=True,
        said=boots.reason,
    )
