"""What a trial can find, in the words that the user reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]

_RENAME = "write $SPOTWRIGHT_CHECKPOINT.new, close it, and rename it to $SPOTWRIGHT_CHECKPOINT"
_CARRY_ON = "save on SIGUSR1 and carry on. The worker kills the task itself when the machine must go"
_ALL_REPEATED = "so after an interruption all work is repeated"
_CATALOG: dict[str, tuple[Severity, str, str]] = {
    "task-failed": (
        "error",
        "The task failed with no interruption: {reason}.",
        "make it exit with 0. It starts in an empty folder, so give absolute paths in its payload and code",
    ),
    "timed-out": (
        "error",
        "The task had not ended after {seconds:.0f} s, with no interruption.",
        "give it a smaller payload, or raise --timeout",
    ),
    "not-repeatable": (
        "error",
        "Two whole runs give different outputs, so these differences say nothing about a checkpoint.",
        "fix the task's seeds and leave times out of its output, or use --ignore or --compare",
    ),
    "torn-checkpoint": (
        "error",
        "The task writes its checkpoint in place, not atomically, so it can be stored torn: half-written.",
        _RENAME,
    ),
    "checkpoint-not-a-file": (
        "error",
        "The checkpoint is a folder or a link, which the worker does not store.",
        "pack the state into one file, with tar if need be, and rename that to $SPOTWRIGHT_CHECKPOINT",
    ),
    "checkpoint-not-stored": ("error", "The task wrote a checkpoint, but none was stored.", _RENAME),
    "wrong-resume": (
        "error",
        "The task resumes wrongly: the resumed run's output differs from the whole run's.",
        "save all state, results so far included, as of one moment, and resume from exactly there. "
        "If the difference is harmless, use --ignore or --compare",
    ),
    "wrong-restart": (
        "error",
        "The task was killed and started over, and its output differs from the whole run's.",
        "make whatever it does outside its own folders safe to repeat",
    ),
    "resume-failed": (
        "error",
        "The task ran whole, but its attempt after an interruption {reason}.",
        "expect empty output and scratch folders at a new path: only the checkpoint is carried over",
    ),
    "checkpoint-ignored": (
        "error",
        f"The task does not resume: it writes a checkpoint and never reads it, {_ALL_REPEATED}.",
        "at the start, resume from $SPOTWRIGHT_CHECKPOINT if it exists",
    ),
    "dies-on-signal": (
        "error",
        "The task said that it was ready for SIGUSR1, and died on the signal with no checkpoint.",
        "install the handler before creating $SPOTWRIGHT_READY. A wrapper script must `exec` the program",
    ),
    "fails-after-saving": (
        "warning",
        "Asked for a checkpoint, the task saved and {reason}. With `work.checkpoint_minutes`, "
        "a pool counts each such request as a failure.",
        _CARRY_ON,
    ),
    "hangs-when-asked": (
        "error",
        "Asked for a checkpoint, the task had not ended after {seconds:.0f} s.",
        f"{_CARRY_ON}. A handler must not wait for a lock that the task may hold",
    ),
    "saving-changes-output": (
        "error",
        "Asked for a checkpoint, the task exited with 0 and another output, which a pool would keep as done.",
        f"{_CARRY_ON}. Saving must not change the task's state",
    ),
    "no-checkpoint": (
        "warning",
        f"The task writes no checkpoint, {_ALL_REPEATED}.",
        "for a long task, handle SIGUSR1 and then create $SPOTWRIGHT_READY. It never created that file, "
        "so no signal was sent",
    ),
    "request-unanswered": (
        "warning",
        f"The task wrote no checkpoint in the {{seconds:.1f}} s after the notice, {_ALL_REPEATED}.",
        "save soon after SIGUSR1. A wrapper script must `exec` the program or pass the signal on",
    ),
    "later-request-unanswered": (
        "warning",
        "A resumed attempt wrote no checkpoint at its notice, though the first attempt did.",
        "handle SIGUSR1 and create $SPOTWRIGHT_READY in a resumed attempt too",
    ),
    "slow-checkpoint": (
        "warning",
        "The checkpoint took {seconds:.1f} s, and at a notice {cloud} leaves a task {allowed:g} s.",
        "save less or sooner, and set `work.checkpoint_minutes` so that an earlier checkpoint is stored",
    ),
    "resume-saves-nothing": (
        "warning",
        "The last attempt took {seconds:.1f} s with a checkpoint, and the whole run {whole:.1f} s. "
        "It seems that all work is repeated.",
        "check that the task skips the work that its checkpoint holds",
    ),
    "bad-progress": (
        "warning",
        "What the task leaves in $SPOTWRIGHT_PROGRESS is no share from 0 to 1, so a pool ignores it.",
        "replace the file's content each time, with one value such as 0.42 or 21/50",
    ),
    "progress-ahead": (
        "warning",
        "The task reported {share:.0%} after {spent:.0%} of its run, so it could miss a deadline.",
        "report the share of the whole running time, the last stages included",
    ),
    "empty-output": (
        "warning",
        "The task left no file to compare in $SPOTWRIGHT_OUTPUT, so its results were not checked.",
        "write the results there, or a checksum of those that go elsewhere",
    ),
    "too-short": (
        "warning",
        "The task was over before the notice could stop it, so it was never resumed.",
        "give it a payload that takes several seconds, or an earlier --at",
    ),
}
NAMES = tuple(_CATALOG)


@dataclass(frozen=True)
class Finding:
    name: str
    severity: Severity
    message: str
    fix: str
    details: tuple[str, ...]
    """Differences between outputs, or the end of the task's log."""


def finding(name: str, details: Iterable[str] = (), **facts: object) -> Finding:
    severity, message, fix = _CATALOG[name]
    return Finding(name, severity, message.format(**facts), fix, tuple(details))
