"""Adds up the numbers from 1 to `to`, slowly, and survives losing its machine.

The payload is JSON such as {"to": 100, "seconds_per_step": 0.1}.
"""

import json
import os
import signal
import time
from pathlib import Path

job = json.loads(Path(os.environ["SPOTWRIGHT_PAYLOAD"]).read_text())
checkpoint = Path(os.environ["SPOTWRIGHT_CHECKPOINT"])
progress = Path(os.environ.get("SPOTWRIGHT_PROGRESS", os.devnull))  # Older hosts do not set it.
state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"reached": 0, "sum": 0}
resumed_from = state["reached"]
print(f"Counting from {resumed_from} to {job['to']}", flush=True)


def save(*_):
    unfinished = checkpoint.with_suffix(".new")
    unfinished.write_text(json.dumps(state))
    unfinished.replace(checkpoint)  # The rename tells the worker that it is whole.


signal.signal(signal.SIGUSR1, save)
Path(os.environ["SPOTWRIGHT_READY"]).touch()  # No signal comes before this.

for number in range(resumed_from + 1, job["to"] + 1):
    time.sleep(job.get("seconds_per_step", 0.1))
    state = {"reached": number, "sum": state["sum"] + number}  # One assignment, so `save` never sees half.
    progress.write_text(f"{number}/{job['to']}")

signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Python drops its handlers as it exits.
result = {"sum": state["sum"]}
Path(os.environ["SPOTWRIGHT_OUTPUT"], "result.json").write_text(json.dumps(result))
