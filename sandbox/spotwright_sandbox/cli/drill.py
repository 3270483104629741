"""`spotwright sandbox drill`."""

import dataclasses
import os
import signal
import time
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from spotwright.cli.output import FormatOption, StackArgument, console, print_json
from spotwright.errors import InputError, did_you_mean
from spotwright.output.wording import printable
from spotwright_sandbox.drills.cloud_pool import CloudPool
from spotwright_sandbox.drills.timeline import Moment, Timeline
from spotwright_sandbox.sandbox import Sandbox
from spotwright_sandbox.settings import default_directory


class Story(StrEnum):
    POOL = "pool"
    RECLAIM = "reclaim"
    RACE = "race"
    DEADLINE = "deadline"


_NEEDS = {
    Story.POOL: "a pool with `work`",
    Story.RECLAIM: "`github`, and a repository whose jobs may run on spot",
    Story.RACE: "`github`, a repository and a runner with a GPU",
    Story.DEADLINE: "a pool with `work` that buys spot and falls back to on-demand",
}
_POOL_STORIES = (Story.POOL, Story.DEADLINE)
_Drill = Callable[[Console], Timeline]


def drill(
    stack: StackArgument = "local",
    story: Annotated[Story | None, typer.Option(help="By default every one that the stack can tell.")] = None,
    pool: Annotated[str | None, typer.Option(help="For `pool` and `deadline`. By default the first.")] = None,
    if_any: Annotated[bool, typer.Option("--if-any", help="Succeed if there is nothing to drill.")] = False,
    output_format: FormatOption = "text",
) -> None:
    """Take machines away from a pool and from CI jobs, and check that no work is lost."""
    if pool and story not in (None, *_POOL_STORIES):
        raise InputError(f"The `{story}` story has no pool. Leave out `--pool`.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sandbox = Sandbox(default_directory())
    outputs = sandbox.outputs(stack)
    wanted = [story] if story else [Story.POOL] if pool else list(Story)
    drills = {each: found for each in wanted if (found := _drill_for(each, sandbox, outputs, pool))}
    if not drills:
        if if_any:
            return
        needs = "; ".join(f"`{each}` needs {_NEEDS[each]}" for each in wanted)
        raise InputError(f"Stack `{stack}` has nothing to drill: {needs}. Try `local`.")
    out = console() if output_format == "text" else Console(quiet=True)
    timelines = {}
    with sandbox.reserved():
        for each, run in drills.items():
            timelines[each] = run(out)
            _show_checks(out, timelines[each])
    if output_format == "json":
        print_json(
            {"drills": [{"story": each, **_as_json(timeline)} for each, timeline in timelines.items()]}
        )
    raise typer.Exit(0 if all(timeline.passed for timeline in timelines.values()) else 1)


def _drill_for(story: Story, sandbox: Sandbox, outputs: Mapping[str, Any], pool: str | None) -> _Drill | None:
    """None if the stack has nothing for that story."""
    if story in _POOL_STORIES:
        if not (pools := _work_pools(outputs)):
            return None
        name, chosen = _chosen(pools, pool)
        if story is Story.DEADLINE and open_pool(sandbox, chosen).settings.purchase != "spot-with-fallback":
            return None
        return partial(_run_pool, story, sandbox, name, chosen)
    return _runner_drill(story, sandbox, outputs["github"]) if outputs.get("github") else None


def open_pool(sandbox: Sandbox, outputs: Mapping[str, Any]) -> CloudPool:
    from spotwright_sandbox.drills.aws_pool import AwsPool
    from spotwright_sandbox.drills.azure_pool import AzurePool

    return (AwsPool if outputs["cloud"] == "aws" else AzurePool)(sandbox, outputs)


def _run_pool(
    story: Story, sandbox: Sandbox, name: str, outputs: Mapping[str, Any], out: Console
) -> Timeline:
    from spotwright_sandbox.drills.deadline import DeadlineDrill
    from spotwright_sandbox.drills.pool import PoolDrill

    title, kind = {
        Story.POOL: (f"Pool {name} loses a busy machine while spot is empty", PoolDrill),
        Story.DEADLINE: (f"A task of pool {name} goes from spot to on-demand and back", DeadlineDrill),
    }[story]
    differences = "Hosts are local processes, a stand-in replaces the command, and waits are cut short."
    timeline = _begin(out, title, differences, time.time)
    folder = sandbox.directory / "drills" / f"drill-{os.urandom(3).hex()}"
    folder.mkdir(parents=True)
    kind(open_pool(sandbox, outputs), folder, timeline).run()
    return timeline


def _runner_drill(story: Story, sandbox: Sandbox, outputs: Mapping[str, Any]) -> _Drill | None:
    from spotwright_runtime.ci.settings import SETTINGS_KEY, CiSettings
    from spotwright_runtime.protocol.formats import decode
    from spotwright_sandbox.drills import job_picker, runners
    from spotwright_sandbox.drills.runner_harness import RunnerHarness, StoryClock

    title, pick_job, steps = {
        Story.RECLAIM: (
            f"A build is reclaimed at {runners.RECLAIMED_AT:.0%}",
            job_picker.for_reclaim,
            runners.reclaim,
        ),
        Story.RACE: ("Three jobs race for one GPU", job_picker.for_race, runners.race),
    }[story]
    bucket = outputs["store_url"].removeprefix("s3://")
    stored = sandbox.client("s3", outputs["region"]).get_object(Bucket=bucket, Key=SETTINGS_KEY)
    settings = decode(CiSettings, stored["Body"].read())
    if (picked := pick_job(settings)) is None:
        return None

    def run(out: Console) -> Timeline:
        clock = StoryClock(minutes_ago=3 * picked.minutes + 15)
        differences = "GitHub is a local server, the drill plays the runners, and waits are skipped."
        timeline = _begin(out, title, differences, clock)
        harness = RunnerHarness(sandbox, outputs, settings, clock, timeline)
        with harness.open():
            steps(harness, picked, settings.runners[picked.runner], timeline)
        return timeline

    return run


def _work_pools(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: pool for name, pool in sorted(outputs.get("pools", {}).items()) if pool.get("queue_url")}


def _chosen(pools: Mapping[str, Any], asked: str | None) -> tuple[str, Mapping[str, Any]]:
    name = asked or next(iter(pools))
    if name not in pools:
        fix = did_you_mean(name, pools, f"use one of {', '.join(pools)}")
        raise InputError(f"`{name}` is not a pool with `work`: {fix}")
    return name, pools[name]


def _begin(out: Console, title: str, differences: str, clock: Callable[[], float]) -> Timeline:
    out.print(f"Drill: {title}", style="bold")
    out.print(f"{differences}\n")
    return Timeline(title, partial(show_moment, out), clock)


def show_moment(out: Console, moment: Moment) -> None:
    out.print(f"{moment.seconds:7.1f} s  {moment.who:<19}  {moment.what}", soft_wrap=True)


def _show_checks(out: Console, timeline: Timeline) -> None:
    out.print()
    for check in timeline.checks:
        verdict = ("ok    ", "green") if check.passed else ("FAILED", "bold red")
        out.print(
            Text.assemble("  ", verdict, printable(f"  {check.name:<26}  {check.evidence}")), soft_wrap=True
        )
    counts = ", ".join(f"{name.replace('_', ' ')} {count:g}" for name, count in timeline.counts.items())
    out.print(f"  Counts: {counts}\n", soft_wrap=True)


def _as_json(timeline: Timeline) -> dict[str, Any]:
    return {
        "title": timeline.title,
        "passed": timeline.passed,
        "timeline": [dataclasses.asdict(moment) for moment in timeline.moments],
        "checks": [dataclasses.asdict(check) for check in timeline.checks],
        "counts": timeline.counts,
    }
