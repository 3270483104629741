"""Two stories about CI runners: a build that is reclaimed near its end, and three jobs that want one GPU."""

from spotwright_runtime.ci.settings import RunnerSettings
from spotwright_sandbox.drills.job_picker import PickedJob
from spotwright_sandbox.drills.runner_harness import RunnerHarness
from spotwright_sandbox.drills.timeline import Timeline
from spotwright_sandbox.github import FakeJob, FakeRun

RECLAIMED_AT = 0.91
_NOTICE_SECONDS = 120
_RACERS = ("test-1", "test-2", "test-3")


def reclaim(harness: RunnerHarness, picked: PickedJob, shape: RunnerSettings, timeline: Timeline) -> None:
    run, seconds = harness.push(picked, ["build"]), picked.minutes * 60
    lost = _next_job(harness, run)
    machine, notice = harness.served[lost], min(_NOTICE_SECONDS, seconds * RECLAIMED_AT)
    harness.wait(seconds * RECLAIMED_AT - notice)
    harness.notice(machine)
    harness.wait(notice)
    harness.reclaim(machine)
    assert lost.runner
    harness.github.lose_runner(lost.runner, "cancelled")
    timeline.say(
        "GitHub", f"build ends `{lost.conclusion}` at {RECLAIMED_AT:.0%} of {picked.minutes:g} minutes"
    )
    harness.until("the author is told", lambda: harness.github.check_runs)
    said = next(iter(harness.github.check_runs.values())).summary or ""
    timeline.check("author told", machine in said and "not at fault" in said, said.partition("\n")[0])
    if picked.retries:
        again = _next_job(harness, run)
        harness.wait(seconds)
        harness.finish(again)
        market, due = (
            harness.market_of(harness.served[again]),
            "spot" if picked.purchase == "spot" else "on-demand",
        )
        timeline.check("re-run on the right market", market == due, f"{market}, under `{picked.purchase}`")
    harness.wait(60)
    timeline.check(
        "healed by one re-run" if picked.retries else "not re-run",
        (run.attempt, run.conclusion) == ((2, "success") if picked.retries else (1, "cancelled")),
        f"attempt {run.attempt} ended `{run.conclusion}`, and `retry_on_reclaim` is {picked.retries}",
    )
    timeline.counts |= {
        "jobs": len(harness.served),
        "notices": 1,
        "interruptions": 1,
        "reruns": run.attempt - 1,
    }


def race(harness: RunnerHarness, picked: PickedJob, shape: RunnerSettings, timeline: Timeline) -> None:
    ladder = [each for each in shape.ladder if picked.regions is None or each.region in picked.regions]
    last, market = ladder[-1], "spot" if picked.purchase == "spot" else "on-demand"
    for region, machine_type, zone in {(each.region, each.machine_type, each.zone) for each in ladder}:
        is_last = (machine_type, zone) == (last.machine_type, last.zone)
        harness.markets[region].limit("spot", int(is_last and market == "spot"), machine_type, zone)
        harness.markets[region].limit("on-demand", int(is_last and market != "spot"), machine_type, zone)
    timeline.say(
        "cloud", f"has one machine for `{picked.runner}`: {market} {last.machine_type} in {last.zone}"
    )
    run = harness.push(picked, _RACERS)
    for _ in _RACERS:
        job = _next_job(harness, run)
        harness.wait(picked.minutes * 60)
        harness.finish(job)
    passed = sum(job.conclusion == "success" for job in run.jobs.values())
    timeline.check(
        "no job went red",
        (run.attempt, run.conclusion) == (1, "success"),
        f"{passed} of {len(_RACERS)} passed, in attempt {run.attempt}",
    )
    found = {
        (each["InstanceType"], each["Placement"]["AvailabilityZone"]) for each in harness.machines.values()
    }
    where = ", ".join(" in ".join(each) for each in sorted(found))
    timeline.check(
        "ladder climbed",
        found == {(last.machine_type, last.zone)},
        f"found {where}, the last of {len(ladder)} pools",
    )
    hosts = len(set(harness.served.values()))
    timeline.check(
        "one host served all" if picked.reuse else "a new host for each",
        hosts == (1 if picked.reuse else len(_RACERS)),
        f"{hosts} for {len(_RACERS)} jobs on `{picked.event}`, with{'' if picked.reuse else 'out'} reuse",
    )
    if picked.per_run and picked.per_run < len(_RACERS):
        _take_turns(harness, picked, timeline)
    timeline.counts["jobs"] = len(harness.served)


def _take_turns(harness: RunnerHarness, picked: PickedJob, timeline: Timeline) -> None:
    """With one GPU to be had, the cap was not what made the jobs share it."""
    assert picked.per_run
    harness.until("the machine ends", lambda: not harness.running)
    harness.restore_markets()
    timeline.say("cloud", "has machines enough")
    run = harness.push(picked, _RACERS)
    for _ in _RACERS:
        job = _next_job(harness, run)
        harness.wait(60)
        harness.finish(job)
    peak = harness.most_at_once
    timeline.check(
        "run kept to its cap",
        run.conclusion == "success" and peak <= picked.per_run,
        f"at most {peak} at once for {len(_RACERS)} jobs, and `max_runners_per_run` is {picked.per_run}",
    )


def _next_job(harness: RunnerHarness, run: FakeRun) -> FakeJob:
    def running() -> list[FakeJob]:
        return [job for job in run.jobs.values() if job.status == "in_progress"]

    harness.until("a job starts", running)
    return running()[0]
