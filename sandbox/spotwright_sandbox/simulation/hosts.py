"""A machine that behaves as the runner's host does, and remembers what it did."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from spotwright_runtime.ci.registration import STATUS_TAG, Registration, leave_name
from spotwright_runtime.ci.settings import Deadlines
from spotwright_sandbox.github import FakeGitHub, FakeJob, FakeRunner, Refused
from spotwright_sandbox.github.actions import DELETED
from spotwright_sandbox.simulation.clock import Clock
from spotwright_sandbox.simulation.ec2 import Ec2, Instance
from spotwright_sandbox.simulation.endpoint import Endpoint
from spotwright_sandbox.simulation.stack import Work
from spotwright_sandbox.simulation.stores import MemoryRegistrations
from spotwright_sandbox.supply import RECLAIMED, SHUT_ITSELF_DOWN, TERMINATED

NOTICE_SECONDS = 120
LOST_CONTACT_SECONDS = 600
_IDLE_FACTOR = 1.2
_CONNECT_SECONDS = 5
_POLL_SECONDS = 5
_CLEAN_SECONDS = 20
_SHUTDOWN_SECONDS = 10

Stage = Literal["booting", "waiting", "connecting", "listening", "working", "cleaning", "leaving", "ended"]


@dataclass(frozen=True)
class Boot:
    seconds: float = 60
    failure: str = ""
    """What it reports before it shuts down."""
    hangs: bool = False
    """It never gets as far as its own deadlines."""
    console: str = ""
    follows_next_name: bool = True
    """False for a host of an earlier release."""


@dataclass(frozen=True)
class Surroundings:
    """Those of the hosts in one region."""

    clock: Clock
    endpoint: Endpoint
    ec2: Ec2
    github: FakeGitHub
    registrations: MemoryRegistrations
    deadlines: Deadlines
    by_runner: dict[str, "Host"]
    down: set[str] = field(default_factory=set)
    """The services that are having an outage."""


class Host:
    def __init__(self, instance: Instance, boot: Boot, around: Surroundings) -> None:
        self.instance, self.id, self._around = instance, instance.seen.id, around
        self.region = around.ec2.region
        self.stage: Stage = "booting"
        self.meant_for: Registration | None = None
        """The first registration that was left for it, read or not."""
        self.jobs: list[FakeJob] = []
        self.turned_away: list[FakeJob] = []
        self.reclaimed_job: FakeJob | None = None
        self.killed_job: FakeJob | None = None
        """One that was running well when the controller ended the machine."""
        self.hung = boot.hangs
        self.boot_failed = bool(boot.failure or boot.hangs)
        self.left_at: float | None = None
        """When it began to shut down."""
        self.runner: FakeRunner | None = None
        self._registration: Registration | None = None
        self._name, self._follows_next_name = self.id, boot.follows_next_name
        self._leave_name = ""
        self._graceful = False
        self._turn = 0
        instance.console = boot.console
        self._soon(boot.seconds, lambda: self._booted(boot))

    @property
    def job(self) -> FakeJob | None:
        return self.jobs[-1] if self.stage == "working" else None

    def registered(self, name: str) -> None:
        """Or asked to leave. It sees either at its next poll."""
        self.meant_for = self.meant_for or self._around.registrations.waiting.get(name)
        self._around.clock.after(_POLL_SECONDS, self._poll)

    def notice(self, graceful: bool) -> None:
        """A job may use the two minutes. If `graceful`, the runner has time to tell GitHub that it stops."""
        self.instance.noticed_at, self._graceful = self._around.clock.now, graceful
        self._around.clock.after(NOTICE_SECONDS, lambda: self._around.ec2.end(self.id, RECLAIMED))
        if self.stage != "working" and not self.hung:
            self._leave()

    def hang(self) -> None:
        """Out of memory, say. GitHub still hears from the runner, and no deadline on the host fires."""
        self.hung = True

    def start(self, job: FakeJob) -> None:
        assert self._registration
        expected = self._registration.repo.lower(), self._registration.run_id, self._registration.attempt
        if (job.run.repo.name.lower(), job.run.id, job.attempt) != expected:
            self.turned_away.append(job)
            self._enter("leaving")
            self._soon(1, lambda: self._around.github.finish(job, "failure", []))
            self._soon(2, lambda: self._leave("turned away a job of another repository, run or attempt"))
            return
        work = job.spec
        assert isinstance(work, Work)
        self.jobs.append(job)
        self._enter("working")
        self._soon(work.minutes * 60, lambda: self._finish(job, work.outcome))
        self._soon(self._around.deadlines.lifetime_seconds, self._leave)

    def runner_exited(self) -> None:
        if self.stage not in ("listening", "working") or self.hung:
            return
        if self.job and self.job.annotations == [DELETED]:
            self.killed_job = self.job
        again = self._registration and self._registration.may_serve_again and not self.instance.noticed_at
        if self.stage == "working" and again:
            self._enter("cleaning")
            self._soon(_CLEAN_SECONDS, lambda: self._wait(self._around.deadlines.idle_seconds * _IDLE_FACTOR))
        else:
            self._leave()

    def ended(self) -> None:
        job, code = self.job, self.instance.seen.end_code
        if job and job.status == "in_progress":
            if code == RECLAIMED:
                self.reclaimed_job = job
            elif code == TERMINATED and not self.hung:
                self.killed_job = job
        self.left_at = self.left_at or self._around.clock.now
        self._enter("ended")
        self._disconnect(graceful=self._graceful or code != RECLAIMED)

    def _booted(self, boot: Boot) -> None:
        if boot.failure:
            self._leave(boot.failure)
        else:
            self._wait(
                self._around.deadlines.boot_seconds - boot.seconds, "out of time, with no registration"
            )

    def _wait(self, seconds: float, failure: str = "") -> None:
        self._enter("waiting")
        self._soon(seconds, lambda: self._leave(failure))
        self._poll()

    def _finish(self, job: FakeJob, outcome: str) -> None:
        if "github" in self._around.down:
            self._soon(30, lambda: self._finish(job, outcome))
        else:
            self._around.github.finish(job, outcome)

    def _poll(self) -> None:
        if self.hung or self.stage not in ("waiting", "connecting", "listening"):
            return
        if "ssm" in self._around.down or self._around.endpoint.is_down("ssm.get"):
            self._around.clock.after(_POLL_SECONDS, self._poll)
            return
        if self.stage == "waiting":
            self._read()
        is_asked = self._leave_name in self._around.registrations.requests_to_leave
        if is_asked and self._follows_next_name and self.stage != "waiting":
            self._leave()

    def _read(self) -> None:
        if not (found := self._around.registrations.take(self._name)):
            return
        self._leave_name = leave_name(self._name)
        if self._follows_next_name and found.next_name:
            self._name = found.next_name
        first, self._registration = self._registration, found
        if first and (first.repo.lower(), first.run_id) != (found.repo.lower(), found.run_id):
            self._leave("refused a registration for another run")
            return
        self._enter("connecting")
        self._soon(_CONNECT_SECONDS, lambda: self._connect(found))

    def _connect(self, registration: Registration) -> None:
        self._around.by_runner[registration.runner_name] = self
        self._enter("listening")
        self._soon(self._around.deadlines.idle_seconds * _IDLE_FACTOR, self._leave)
        try:
            if "github" in self._around.down:
                raise Refused(503, "Service Unavailable")
            self.runner = self._around.github.connect(registration.jit_config)
        except Refused as refusal:
            self._leave(f"the runner never connected to GitHub: {refusal}")

    def _leave(self, failure: str = "") -> None:
        if self.left_at is not None:
            return
        if failure and not self._around.endpoint.is_down("ec2.tag"):
            self._around.ec2.tag(self.id, STATUS_TAG, f"failed: {failure}")
        self.left_at = self._around.clock.now
        self._enter("leaving")
        self._disconnect(graceful=True)
        self._soon(_SHUTDOWN_SECONDS, lambda: self._around.ec2.end(self.id, SHUT_ITSELF_DOWN))

    def _disconnect(self, graceful: bool) -> None:
        if self.runner and self.runner.online:
            github, seconds = self._around.github, 0 if graceful and not self.hung else LOST_CONTACT_SECONDS
            github.lose_runner(self.runner, "failure" if seconds else "cancelled", after=seconds)
            self._around.clock.after(seconds, github.tick)

    def _enter(self, stage: Stage) -> None:
        self.stage = stage
        self._turn += 1

    def _soon(self, seconds: float, action: Callable[[], object]) -> None:
        """Unless the host has moved to another stage by then."""
        turn = self._turn
        self._around.clock.after(seconds, lambda: action() if self._turn == turn and not self.hung else None)
