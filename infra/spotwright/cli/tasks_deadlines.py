"""What `spotwright tasks` prints about deadlines."""

import shlex

from spotwright.deployed.task_pool import TaskPool
from spotwright.deployed.task_slack import WHY, DeadlineInfo
from spotwright.deployed.task_status import Status, Submission
from spotwright.output.terminal import say
from spotwright.output.wording import count, some, span, timestamp


def submitted(result: Submission) -> None:
    if result.due_at is None or result.slack_minutes is None:
        return
    due = f"Due at {timestamp(result.due_at.timestamp())}"
    if result.late:
        say(f"{due}, which cannot be met for {count(len(result.late), 'task')}: {some(result.late)}")
        say("They still run. Give a later --deadline, or raise `size.max` if they wait for each other.")
    elif result.slack_minutes < 0:
        say(f"{due}, which is at risk: it leaves too little time to start a machine.")
    else:
        say(f"{due}, with {_slack(result.slack_minutes)}.")
    if result.delayed:
        say(f"These other tasks can no longer meet their deadline: {some(result.delayed)}. Raise `size.max`.")
    if result.spot_only:
        say("The pool has `purchase: spot`, so it buys no on-demand to keep a deadline.")


def summary(pool: TaskPool, found: Status) -> None:
    if not found.with_deadline:
        return
    say("", f"Deadlines: {count(found.with_deadline, 'unfinished task')}, {len(found.at_risk):,} at risk")
    for each in found.deadlines:
        risk = " (at risk)" if each.at_risk else ""
        done = "" if each.progress is None else f", {each.progress:.0%} done"
        due = timestamp(each.due_at.timestamp())
        say(f"  {each.id}{risk}: due {due}, {_slack(each.slack_minutes)}{done}; {_doing(each)}")
    if unlisted := found.with_deadline - len(found.deadlines):
        say(f"Deadlines not listed: {unlisted:,}. Raise --limit to see them.")
    if found.stale_schedule:
        say("The schedule is stale: the controller is not buying machines for these deadlines.")
        if not pool.sandbox:  # There, it runs only beside the hosts.
            say(f"See why: {shlex.join(['spotwright', 'doctor', str(pool.stack)])}")


def rows(found: DeadlineInfo) -> dict[str, str]:
    return {
        "length": f"{found.minutes:g} min, {'with' if found.checkpoints else 'with no'} checkpoints",
        **({} if found.progress is None else {"progress": f"{found.progress:.0%}"}),
        "deadline": f"{'at risk, ' if found.at_risk else ''}{_slack(found.slack_minutes)}; {_doing(found)}",
    }


def _slack(minutes: float) -> str:
    return f"{span(minutes * 60)} of slack" if minutes >= 0 else f"{span(minutes * -60)} short"


def _doing(found: DeadlineInfo) -> str:
    return (
        f"{WHY[found.why]} on {found.market}" if found.why == "running" and found.market else WHY[found.why]
    )
