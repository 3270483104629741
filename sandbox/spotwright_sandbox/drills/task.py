"""Stands in for the pool's command: rehashes its result until the file that its payload names exists."""

import hashlib
import json
import os
import signal
import time
from pathlib import Path

STEP_SECONDS = 0.1
STATED_SECONDS = 36_000
"""The length that its progress is a share of."""


def next_digest(digest: str) -> str:
    return hashlib.sha256(digest.encode()).hexdigest()


def _write(path: Path, text: str) -> None:
    unfinished = path.with_suffix(".new")
    unfinished.write_text(text)
    unfinished.replace(path)


def main() -> None:
    finish = Path(Path(os.environ["SPOTWRIGHT_PAYLOAD"]).read_text())
    checkpoint = Path(os.environ["SPOTWRIGHT_CHECKPOINT"])
    state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"steps": 0, "digest": ""}
    state["began_at"] = [*state.get("began_at", ()), state["steps"]]

    def step() -> None:
        nonlocal state  # Replaced whole, since the signal may come at any moment.
        state = {**state, "steps": state["steps"] + 1, "digest": next_digest(state["digest"])}
        _write(Path(os.environ["SPOTWRIGHT_PROGRESS"]), f"{state['steps'] * STEP_SECONDS / STATED_SECONDS:f}")

    step()
    signal.signal(signal.SIGUSR1, lambda *_: _write(checkpoint, json.dumps(state)))
    Path(os.environ["SPOTWRIGHT_READY"]).touch()
    while not finish.exists():
        time.sleep(STEP_SECONDS)
        step()
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    Path(os.environ["SPOTWRIGHT_OUTPUT"], "result.json").write_text(json.dumps(state))


if __name__ == "__main__":
    main()
