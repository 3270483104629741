"""Finds what a runner's machine has left, by its own id or by a job's."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from spotwright.deployed.runners import DeployedRunners
from spotwright.errors import InputError
from spotwright_runtime.ci import logs
from spotwright_runtime.ci.control import consoles
from spotwright_runtime.ci.control.records import JobRecord, RunRecord, runner_prefix, split_runner_name
from spotwright_runtime.cloud.ports import Store
from spotwright_runtime.protocol import events

_DAY = 86400
_THREADS, _BATCH = 16, 128


@dataclass(frozen=True)
class MachineLogs:
    machine: str
    log: str | None
    """None if the host uploaded none."""
    console: str | None


def logs_of(runners: DeployedRunners, machine_id: str) -> MachineLogs:
    log = runners.log(machine_id)
    kept = runners.records.read(consoles.KIND, machine_id, consoles.KeptConsole)
    console = kept.text if kept else None
    if log is None and console is None:
        if machine_id not in runners.machines:
            raise InputError(
                f"Stack `{runners.stack}` has no log of {machine_id}. A log is kept for {logs.KEEP_DAYS} "
                "days, and `spotwright runners status` lists the machines."
            )
        console = logs.without_secrets(runners.console(machine_id)) or None
    return MachineLogs(machine_id, log, console)


def machine_of_job(runners: DeployedRunners, job_id: int) -> str:
    """The one that ran it. For a job that still waits, the last that was launched for it."""
    runs = [run for run in runners.state.runs.values() if str(job_id) in run.jobs]
    if runs:
        found = _from_records(runners, runs[0], runs[0].jobs[str(job_id)])
        if found is None:
            raise InputError(f"Job {job_id} has had no machine. `spotwright runners status` says why.")
        return found
    found = _latest_host(runners.store, time.time() - logs.KEEP_DAYS * _DAY, kind="start", task=str(job_id))
    if found is None:
        raise InputError(
            f"No machine of stack `{runners.stack}` ran job {job_id} in the last {logs.KEEP_DAYS} days. "
            "A job's id follows `/job/` in its address on GitHub."
        )
    return found


def _from_records(runners: DeployedRunners, run: RunRecord, job: JobRecord) -> str | None:
    if named := split_runner_name(runner_prefix(runners.outputs["owner_tag"]), job.runner_name):
        return named[0]
    own = [
        (host.launched_at, machine_id)
        for machine_id, host in runners.hosts.items()
        if (host.run_key, host.group, host.job_id) == (run.key, job.group, None)
    ]
    if own:
        return max(own)[1]
    if job.group not in run.boots:
        return None
    # The record of a machine that failed is dropped within minutes.
    wanted = {"kind": "end", "outcome": "failed", "run": str(run.run_id), "attempt": run.attempt}
    return _latest_host(runners.store, job.queued_at, **wanted)


def _latest_host(store: Store, since: float, **wanted: Any) -> str | None:
    """Reads the newest events first, and stops at the first that fits."""
    after = events.key_prefix(since - events.SAME_KEY_SECONDS)
    keys = [entry.key for entry in store.entries(events.EVENTS, after)][::-1]
    with ThreadPoolExecutor(_THREADS) as threads:
        for start in range(0, len(keys), _BATCH):
            for stored in threads.map(store.get, keys[start : start + _BATCH]):
                for line in reversed(stored.data.splitlines() if stored else []):
                    with suppress(ValueError, AttributeError, KeyError):
                        event = json.loads(line)
                        if wanted.items() <= event.items():
                            return str(event["host"])
    return None
