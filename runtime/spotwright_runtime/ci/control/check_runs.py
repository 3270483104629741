"""When a run's author is told why jobs wait, and how: each check run is created only once."""

from spotwright_runtime.ci.control import causes, check_run_text, outages, registration_causes
from spotwright_runtime.ci.control.context import Context
from spotwright_runtime.ci.control.demand import Group
from spotwright_runtime.ci.control.records import Backoff, CheckRecord, RunRecord
from spotwright_runtime.ci.github.client import check_report
from spotwright_runtime.ci.github.errors import Forbidden, NotFound, Unprocessable

_OUTAGE_SECONDS = 120


def tell_of_boots(group: Group) -> None:
    """From the first failure, though its replacement is on the way: that may hang for as long again."""
    run, boots = group.run, group.run.boots.get(group.label)
    if boots and boots.count:
        cause = causes.of_boots(boots)
        check_run_text.boot_failed(run, group.queued, cause, boots.console, gave_up=group.cannot_boot)


def tell_of_wait(context: Context, group: Group, waited: float, backoff: Backoff) -> None:
    """At once if waiting will not help, soon if all its regions are out, and else after `wait_minutes`."""
    run, shared = group.run, context.state.shared
    is_overdue = waited >= context.settings.deadlines.wait_seconds
    may_last = backoff.granted == 0 or registration_causes.error_of(shared, run.repo)
    regions = group.terms.regions if group.terms else ()
    is_cut_off = waited >= _OUTAGE_SECONDS and outages.are_all_out(shared, regions)
    if not (run.given_up or is_overdue or may_last or is_cut_off):
        return
    cause = causes.cause_of(context.settings, shared, group, context.state.hosts.values(), context.clock())
    if cause.kind == "boot-failed":  # That has a check run of its own.
        is_due = is_overdue and not group.cannot_boot
    else:
        is_told = check_run_text.is_open(run, "waiting", group.label, check_run_text.WAITING)
        is_due = is_overdue or cause.lasting or is_told or is_cut_off
    if run.given_up or is_due:
        pools = "" if cause.kind == "registration" else check_run_text.pools_tried(backoff.answers)
        write = check_run_text.given_up if run.given_up else check_run_text.waiting
        write(run, causes.unserved_jobs(group), waited, cause, pools)


def publish(context: Context, run: RunRecord) -> None:
    for check in context.in_time(check for check in run.notes.values() if not check.sent):
        try:
            _send(context, run, check)
            context.counts["told"] += 1
        except (Forbidden, NotFound, Unprocessable) as error:
            context.complain(f"the check {check.external_id} ({check.title}), which is dropped", error)
        check.sent = True


def _send(context: Context, run: RunRecord, check: CheckRecord) -> None:
    assert run.origin
    github, sha = context.github, run.origin.head_sha
    if check.check_id is None and check.asked:
        made = github.check_runs(run.repo, sha, check.name)
        check.check_id = next((each.id for each in made if each.external_id == check.external_id), None)
    report = check_report(check.title, check.summary, check.conclusion)
    if check.check_id is not None:
        github.update_check_run(run.repo, check.check_id, report)
        return
    check.asked = True
    context.state.save(run)
    check.check_id = github.create_check_run(run.repo, sha, check.name, check.external_id, report)
