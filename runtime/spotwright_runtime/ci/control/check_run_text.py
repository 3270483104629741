"""What a job's author is told. Pure."""

from collections.abc import Mapping, Sequence
from typing import Literal

from spotwright_runtime.ci.control.cause import Cause
from spotwright_runtime.ci.control.markdown import block, code, line
from spotwright_runtime.ci.control.records import (
    CheckRecord,
    HostRecord,
    JobRecord,
    RunRecord,
)

Topic = Literal["refused", "waiting", "boot-failed", "reclaimed", "wrong-machine"]

WAITING = "Waiting for a machine"
BOOT_FAILED = "The machines did not start"
FIRST_BOOT_FAILED = "A machine did not start"
_LASTS = "Waiting is unlikely to help."
_MOST_JOBS, _MOST_POOLS = 10, 60


def external_id(cause: Topic, run: RunRecord, job: JobRecord) -> str:
    return f"spotwright:v1:{cause}:{run.run_id}:{run.attempt}:{job.id}"


def is_open(run: RunRecord, cause: Topic, group: str, title: str) -> bool:
    check = run.notes.get(f"{cause} {group}")
    return check is not None and check.title == title


def refused(run: RunRecord, jobs: Sequence[JobRecord], why: str) -> None:
    summary = f"{_names(jobs)} will get no machine. {why}"
    _set(run, "refused", jobs[0].group, jobs[0], "No machine for this job", summary, "failure")


def waiting(run: RunRecord, jobs: Sequence[JobRecord], seconds: float, cause: Cause, pools: str) -> None:
    """It is written again when a cause that lasts comes or goes, and not for each passing one."""
    check = run.notes.get(f"waiting {jobs[0].group}")
    told = check.summary if check else ""
    is_news = cause.fix not in told if cause.lasting else _LASTS in told and cause.kind == "capacity"
    lead = (
        f"got no machine. {_LASTS}" if cause.lasting else f"had no machine after {seconds / 60:.0f} minutes."
    )
    summary = (
        f"{_names(jobs)} {lead} Your code is not at fault. "
        f"Spotwright keeps trying, and will update this check.\n\n{_why(cause, pools)}"
    )
    _set(run, "waiting", jobs[0].group, jobs[0], WAITING, summary, "neutral", is_news=is_news)


def given_up(run: RunRecord, jobs: Sequence[JobRecord], seconds: float, cause: Cause, pools: str) -> None:
    summary = (
        f"{_names(jobs)} had no machine after {seconds / 60:.0f} minutes, so Spotwright cancelled the run. "
        f"Your code is not at fault.\n\n{_why(cause, pools)}"
    )
    _set(run, "waiting", jobs[0].group, jobs[0], "No machine came in time", summary, "failure")


def boot_failed(
    run: RunRecord, jobs: Sequence[JobRecord], cause: Cause, console: str, *, gave_up: bool
) -> None:
    """The first failure may be bad luck, so it does not turn the commit red."""
    if not gave_up and is_open(run, "boot-failed", jobs[0].group, BOOT_FAILED):
        return
    next_step = "Spotwright tries another machine, and will update this check."
    if gave_up:
        next_step = (
            "Spotwright tries one more machine after 5 minutes, and then less often, "
            "but at least once an hour."
        )
    summary = f"{_names(jobs)} got no machine. Your code is not at fault. {next_step}\n\n{_why(cause)}"
    if console:
        summary += f"\n\nThe end of its console:\n\n{block(console)}"
    title, conclusion = (BOOT_FAILED, "failure") if gave_up else (FIRST_BOOT_FAILED, "neutral")
    _set(run, "boot-failed", jobs[0].group, jobs[0], title, summary, conclusion)


def resolve(run: RunRecord, cause: Topic, group: str, *, served: bool) -> None:
    """Keeps what the check run said, as the record of the delay."""
    check = run.notes[f"{cause} {group}"]
    if served:
        check.title, check.conclusion, news = "A machine came", "success", "A machine came after all."
    else:
        check.title, news = "The job ended without a machine", "The job is no longer queued."
    check.summary, check.sent = f"{news} Earlier:\n\n{check.summary}", False


def resolve_boots(run: RunRecord, group: str, *, served: bool) -> None:
    """A failure stands unless a machine came."""
    if is_open(run, "boot-failed", group, FIRST_BOOT_FAILED) or (
        served and is_open(run, "boot-failed", group, BOOT_FAILED)
    ):
        resolve(run, "boot-failed", group, served=served)


def reclaimed(run: RunRecord, job: JobRecord, host: HostRecord, next_step: str) -> None:
    minutes = ((job.finished_at or 0) - (job.started_at or job.finished_at or 0)) / 60
    title, who = "The machine was reclaimed", "AWS reclaimed the spot"
    if host.swept_at is not None:
        title, who = "The machine's region was removed", "Its region left the stack, which ended the"
    summary = (
        f"{who} machine {code(host.machine_id or '')} ({host.machine_type} in {host.zone}) "
        f"while it ran {code(job.name)}, which ended after {minutes:.0f} minutes. "
        f"Your code is not at fault.\n\n{next_step}"
    )
    _set(run, "reclaimed", str(job.id), job, title, summary, "neutral")


def wrong_machine(run: RunRecord, job: JobRecord, host: HostRecord) -> None:
    whose = "" if host.repo.lower() == run.repo.lower() else " of another repository"
    summary = (
        f"{_names([job])} ran no step. GitHub gave it to a machine that was started for run {host.run_id}, "
        f"attempt {host.attempt}{whose}, whose label it asked for. "
        "Build the label from `github.run_id` and `github.run_attempt`, in the job itself."
    )
    _set(run, "wrong-machine", str(job.id), job, "Wrong machine", summary, "neutral")


def not_rerun(run: RunRecord, why: str) -> None:
    for key, check in run.notes.items():
        if key.startswith("reclaimed "):
            told = check.summary.rpartition("\n\n")[0]
            check.summary, check.sent = f"{told}\n\nSpotwright did not re-run it: {why}.", False


def pools_tried(answers: Mapping[str, str]) -> str:
    if not answers:
        return ""
    rows = [f"- {code(pool)}: {code(answer, 300)}" for pool, answer in list(answers.items())[:_MOST_POOLS]]
    if len(answers) > _MOST_POOLS:
        rows.append(f"- and {len(answers) - _MOST_POOLS} more")
    return "The pools tried, and what each last answered:\n\n" + "\n".join(rows)


def _why(cause: Cause, pools: str = "") -> str:
    said = f" The last reason: {code(cause.said, 400)}" if cause.said else ""
    return "\n\n".join(filter(None, (cause.what + said, cause.fix, pools)))


def _names(jobs: Sequence[JobRecord]) -> str:
    more = f" and {len(jobs) - _MOST_JOBS} more" if len(jobs) > _MOST_JOBS else ""
    return ("Job " if len(jobs) == 1 else "Jobs ") + ", ".join(code(j.name) for j in jobs[:_MOST_JOBS]) + more


def _set(
    run: RunRecord,
    cause: Topic,
    about: str,
    job: JobRecord,
    title: str,
    summary: str,
    conclusion: str,
    *,
    is_news: bool = False,
) -> None:
    """A check run changes only with its title or with news, since GitHub allows few writes."""
    check = run.notes.get(f"{cause} {about}")
    if check is None:
        # GitHub shows only the latest check of each name.
        workflow = run.origin.workflow.rpartition("/")[2] if run.origin else ""
        name = f"Spotwright ({cause}): {line(workflow, 60)} / {line(job.name, 100)}"
        run.notes[f"{cause} {about}"] = CheckRecord(
            name, external_id(cause, run, job), title, summary, conclusion
        )
    elif check.title != title or is_news:
        check.title, check.summary, check.conclusion, check.sent = title, summary, conclusion, False
