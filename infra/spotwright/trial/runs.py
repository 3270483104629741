"""The runs of a trial, and what each of them shows."""

import contextlib
import fcntl
import os
import struct
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from spotwright.errors import InputError, SpotwrightError
from spotwright.trial import outputs
from spotwright.trial.attempts import LONGEST_NOTICE, NOTICE_SECONDS, Interruption, Run, Seen, worker_log
from spotwright.trial.findings import Finding, finding
from spotwright.trial.inputs import Trial
from spotwright.trial.report import CLOUD_NAMES, Report, Saving
from spotwright_runtime.worker.workspace import remove_tree

_LOG_LINES = _DIFFERENCES = 20
_HANG_TIMES, _HANG_SECONDS = 3, 30
"""An attempt hangs if it takes this many times as long as the whole run, and this much more."""
_ANSWER_SECONDS = 1
"""A task that ends sooner than this after a notice may never have heard of it."""
_PERIOD_SHARE = 0.6
"""Over half, so that the worker asks only once."""
_NEARLY_ALL = 0.9
_AHEAD_SHARE = 0.2
_AFTER_RESUMING = ("wrong-resume", "resume-failed")


def try_task(
    trial: Trial,
    keep: Path | None = None,
    progress: Callable[[str], object] = lambda text: None,
    printed: Callable[[str], object] = lambda line: None,
) -> Report:
    """`keep` gets each run's output and log. `printed` gets the task's lines as they come."""
    folder = Path(tempfile.mkdtemp(prefix="spotwright-try-")).resolve()
    try:
        with _for_containers(folder, progress) if trial.image else contextlib.nullcontext():
            runs = _Runs(trial, folder, keep, progress, printed)
            runs.run_all()
            return runs.report
    except OSError as error:
        raise SpotwrightError(
            f"The trial cannot go on: {error}.", "check the room in $TMPDIR and --keep"
        ) from None
    finally:
        remove_tree(folder)


@contextlib.contextmanager
def _for_containers(folder: Path, progress: Callable[[str], object]) -> Iterator[None]:
    if sys.platform == "linux":
        # A container's files may be root's, and we must link and remove them. This default ACL opens each
        # new file to all, inside a folder that only we can enter.
        entries = b"".join(struct.pack("<HHi", tag, 0o7, -1) for tag in (0x01, 0x04, 0x20))
        with contextlib.suppress(OSError):
            os.setxattr(folder, "system.posix_acl_default", struct.pack("<I", 2) + entries)
    # The worker names a container after its slot, and first removes any of that name.
    lock = os.open(folder.parent, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("Waiting for another trial of an image to end")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)


class _Runs:
    def __init__(
        self,
        trial: Trial,
        folder: Path,
        keep: Path | None,
        progress: Callable[[str], object],
        printed: Callable[[str], object],
    ) -> None:
        self.report = Report()
        self._trial, self._folder, self._keep = trial, folder, keep
        self._progress, self._printed = progress, printed
        self._warnings: list[str] = []
        self._whole, self._whole_output = Seen(), folder
        self._noise: list[outputs.Difference] | None = None

    def run_all(self) -> None:
        if not self._run_whole():
            return
        run = self._interrupt("interrupted", "Running it again, with a notice part-way", waits=True)
        first = run.attempts[0]
        ran_on = first.notice_at is not None and first.seconds - first.notice_at >= _ANSWER_SECONDS
        if first.outcome == "done" and not self._failed and (ran_on or not self._has_checkpoints):
            self._interrupt(
                "killed", "It finished within the notice. Running it again, to kill it", waits=False
            )
        self._judge_checkpoints(first)
        # An attempt that ended by itself after its notice may have taken the signal for "stop".
        may_have_quit = self._found("wrong-resume") and run.attempts[-1].notice_at is not None
        if self.report.saving and (may_have_quit or not self._failed):
            self._ask_and_carry_on(self.report.saving)
        self._name_the_cause()

    def _name_the_cause(self) -> None:
        """A bad checkpoint spoils the resume, which is then no fault of its own."""
        effects = [each for each in self.report.findings if each.name in _AFTER_RESUMING]
        for name in ("torn-checkpoint", "saving-changes-output"):
            if cause := self._found(name):
                details = (
                    *cause.details,
                    *(line for each in effects for line in (each.message, *each.details)),
                )
                others = [each for each in self.report.findings if each is not cause and each not in effects]
                self.report.findings = [replace(cause, details=details), *others]
                break
        self.report.findings.sort(key=lambda each: each.severity)

    def _found(self, name: str) -> Finding | None:
        return next((each for each in self.report.findings if each.name == name), None)

    @property
    def _failed(self) -> bool:
        return self.report.verdict == "failed"

    @property
    def _all(self) -> list[Seen]:
        return [seen for attempts in self.report.runs.values() for seen in attempts]

    @property
    def _has_checkpoints(self) -> bool:
        return any(seen.ready_at is not None or seen.wrote_checkpoint for seen in self._all)

    def _limit(self, saving_seconds: float = 0) -> float:
        whole = self._whole.seconds
        usual = _HANG_TIMES * (whole + saving_seconds) + _HANG_SECONDS
        return min(usual, max(self._trial.timeout_seconds, 2 * whole))

    def _add(self, name: str, details: Iterable[str] = (), **facts: object) -> None:
        if not self._found(name):
            self.report.findings.append(finding(name, details, **facts))

    @contextlib.contextmanager
    def _run(self, name: str, what: str) -> Iterator[Run]:
        self._progress(what)
        run = Run(self._trial, self._folder / name)
        self.report.runs[name] = run.attempts
        with worker_log(self._printed, self._warnings.append):
            yield run
        if self._keep:
            run.keep(self._keep)
        remove_tree(run.folder / "store")
        if any(seen.wrote_in_place for seen in run.attempts):
            self._add("torn-checkpoint")
        if any(seen.checkpoint_is_no_file for seen in run.attempts):
            self._add("checkpoint-not-a-file")

    def _whole_run(self, name: str, what: str) -> Run | None:
        with self._run(name, what) as run:
            seen = run.attempt(self._trial.timeout_seconds)
        if seen.outcome == "done":
            return run
        name = "timed-out" if seen.timed_out else "task-failed"
        self._add(name, _tail(seen), seconds=seen.seconds, reason=seen.reason)
        return None

    def _run_whole(self) -> bool:
        if (run := self._whole_run("whole", "Running the task whole")) is None:
            return False
        self._whole, self._whole_output = run.attempts[0], run.output
        if self._trial.compare and (found := outputs.differences(run.output, run.output, self._trial)):
            raise InputError(
                ["--compare fails on two copies of one output:", *_lines(found)],
                "it gets two folders as its last arguments, and must exit with 0 if they agree",
            )
        if not any(path.is_file() for path in outputs.listing(run.output, self._trial).values()):
            self._add("empty-output")
        self._judge_progress(self._whole)
        return True

    def _judge_progress(self, whole: Seen) -> None:
        if whole.bad_progress:
            self._add("bad-progress")
        if whole.progress:
            share, at = max(whole.progress.items(), key=lambda each: each[0] * whole.seconds - each[1])
            if share * whole.seconds - at > max(_AHEAD_SHARE * whole.seconds, _ANSWER_SECONDS):
                self._add("progress-ahead", share=share, spent=at / whole.seconds)

    def _interrupt(self, name: str, what: str, *, waits: bool) -> Run:
        start = self._whole.ready_at or 0
        work, reached, saving_seconds = self._whole.seconds - start, 0.0, LONGEST_NOTICE
        with self._run(name, what) as run:
            for percentage in self._trial.notices:
                delay, reached = work * (percentage - reached) / 100, percentage
                latest = delay if self._whole.ready_at is None else _HANG_TIMES * start + delay + 1
                seen = run.attempt(self._limit(saving_seconds), Interruption(delay, latest, waits))
                if seen.outcome != "interrupted" or seen.saved_at is None:
                    break  # A further notice would show nothing new.
                saving_seconds = seen.saved_at - (seen.notice_at or 0)
                self._progress(f"It saved and was killed after {seen.seconds:.1f} s. Resuming it")
            if seen.outcome == "interrupted":
                run.attempt(self._limit())
        self._judge_ending(run)
        return run

    def _judge_ending(self, run: Run) -> None:
        report, (*stopped, last) = self.report, run.attempts
        if stopped and stopped[0].died_on_signal:
            if (
                stopped[0].seconds >= _NEARLY_ALL * self._whole.seconds
                and self._whole.seconds < _ANSWER_SECONDS
            ):
                return  # The signal met it as it exited, when Python has dropped its handlers.
            self._add("dies-on-signal", _tail(stopped[0]))
        report.interruptions = len(stopped)
        if last.outcome == "done" and stopped:
            report.outputs_agree = self._compare(run, "wrong-resume" if last.resumed else "wrong-restart")
            self._judge_lost_work(stopped, last)
        elif last.outcome == "done":
            self._compare(run, "not-repeatable" if last.notice_at is None else "saving-changes-output")
        elif stopped:
            reason = f"had not ended after {last.seconds:.0f} s" if last.timed_out else last.reason
            self._add("resume-failed", _tail(last), reason=reason)
        else:
            name = "hangs-when-asked" if last.timed_out else "task-failed"
            self._add(name, _tail(last), seconds=last.seconds, reason=last.reason)

    def _judge_lost_work(self, stopped: list[Seen], last: Seen) -> None:
        report, spent = self.report, sum(seen.seconds for seen in stopped)
        if not last.resumed or last.read_checkpoint is False:
            report.lost_seconds = spent
            if last.resumed and not self._found("torn-checkpoint"):
                self._add("checkpoint-ignored")
            return
        if last.read_checkpoint is None and not self._found("torn-checkpoint"):
            report.not_judged.append("Whether the checkpoint is read: it is empty, or the disk hides that.")
        report.lost_seconds = min(max(0.0, spent + last.seconds - self._whole.seconds), spent)
        work = self._whole.seconds - (self._whole.ready_at or 0)
        done = sum((seen.notice_at or 0) - (seen.ready_at or 0) for seen in stopped)
        if done >= work / 4 and last.seconds - (last.ready_at or 0) >= _NEARLY_ALL * work:
            self._add("resume-saves-nothing", seconds=last.seconds, whole=self._whole.seconds)

    def _compare(self, run: Run, fault: str) -> bool:
        """Blames `fault` only for what does not also differ between two whole runs."""
        found = outputs.differences(self._whole_output, run.output, self._trial)
        if not found:
            return True
        if self._noise is None:
            again = self._whole_run("repeated", "The outputs differ. Running it whole again, to compare")
            if again is None:
                return False
            self._noise = outputs.differences(self._whole_output, again.output, self._trial)
        if self._noise:
            self._add("not-repeatable", _lines(self._noise))
            # A name that only this run has may be a random one.
            steady = outputs.listing(self._whole_output, self._trial).keys() - {
                each.file for each in self._noise
            }
            found = [each for each in found if each.file in steady]
        if found:
            self._add(fault, _lines(found))
        return False

    def _judge_checkpoints(self, first: Seen) -> None:
        """`first` is the first attempt that was to get a notice."""
        report, attempts = self.report, self.report.runs["interrupted"]
        taken = [seen.saved_at - (seen.notice_at or 0) for seen in attempts if seen.saved_at is not None]
        sizes = [seen.checkpoint_bytes for seen in attempts if seen.checkpoint_bytes is not None]
        if taken and sizes:
            saving = report.saving = Saving(round(max(taken), 3), max(sizes))
            for cloud in NOTICE_SECONDS:
                if not (fit := saving.fit(cloud)).fits:
                    name, allowed = CLOUD_NAMES[cloud], fit.save_within_seconds
                    self._add("slow-checkpoint", seconds=saving.seconds, cloud=name, allowed=allowed)
            if any(seen.saved_at is None for seen in attempts[1:-1]):
                self._add("later-request-unanswered")
            if not all(seen.every_write_seen for seen in attempts):
                report.not_judged.append(
                    "Whether a checkpoint is removed and written anew: that needs inotify."
                )
        if self._failed:
            return
        if not self._has_checkpoints:
            self._add("no-checkpoint")
        if not report.interruptions:
            self._add("too-short")
            report.untested = self._has_checkpoints
        elif any(seen.resumed for seen in self._all):
            if report.saving is None:
                report.not_judged.append("The checkpoint's time: the task saved only when it chose to.")
        elif any(seen.wrote_checkpoint for seen in attempts) and self._warnings:
            self._add("checkpoint-not-stored", dict.fromkeys(self._warnings))
        elif self._has_checkpoints:
            self._add("request-unanswered", seconds=first.seconds - (first.notice_at or 0))

    def _ask_and_carry_on(self, saving: Saving) -> None:
        """At a notice the kill hides what a task does after saving. A periodic request shows it."""
        start = self._whole.ready_at or 0
        period = start + _PERIOD_SHARE * (self._whole.seconds - start)
        if saving.seconds >= period:  # The worker would ask again before each answer.
            self.report.not_judged.append("Whether the task carries on after saving: it needs a longer run.")
            return
        with self._run("periodic", "Running it again, to ask for a checkpoint and let it carry on") as run:
            seen = run.attempt(self._limit(saving.seconds), period=period)
        if seen.outcome == "done":
            self._compare(run, "saving-changes-output")
        elif seen.died_on_signal:  # It answered before, so this signal may have met it as it exited.
            self.report.not_judged.append(f"Whether the task carries on after saving: it {seen.reason}.")
        else:
            name = "hangs-when-asked" if seen.timed_out else "fails-after-saving"
            self._add(name, _tail(seen), seconds=seen.seconds, reason=seen.reason)


def _tail(seen: Seen) -> list[str]:
    return seen.log_tail.splitlines()[-_LOG_LINES:]


def _lines(found: list[outputs.Difference]) -> list[str]:
    lines = [line for each in found[:_DIFFERENCES] for line in each.lines]
    return [*lines, f"and {len(found) - _DIFFERENCES:,} more"] if len(found) > _DIFFERENCES else lines
