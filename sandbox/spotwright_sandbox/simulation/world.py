"""GitHub, EC2, the hosts and the real controller, on one simulated clock."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from random import Random
from typing import Any, Literal

from spotwright_runtime.ci.control.controller import Controller
from spotwright_runtime.ci.control.state_store import THREADS
from spotwright_runtime.ci.messages import MachineSeen
from spotwright_runtime.ci.ports import Region
from spotwright_runtime.ci.registration import machine_of
from spotwright_runtime.ci.settings import HOME, TIMER_SECONDS
from spotwright_runtime.cloud.transport import Request, Response
from spotwright_runtime.protocol.events import Event, Kind
from spotwright_runtime.protocol.repo_policy import Setting
from spotwright_sandbox.github import FakeGitHub, FakeJob, FakeRun, FakeRunner, Webhook
from spotwright_sandbox.simulation import stack
from spotwright_sandbox.simulation.audit import Audit
from spotwright_sandbox.simulation.calls import Calls
from spotwright_sandbox.simulation.clock import Clock
from spotwright_sandbox.simulation.ec2 import Ec2, Instance
from spotwright_sandbox.simulation.endpoint import Endpoint
from spotwright_sandbox.simulation.function import Function
from spotwright_sandbox.simulation.hosts import Boot, Host, Surroundings
from spotwright_sandbox.simulation.message_bus import WEBHOOK_SECRET, MessageBus
from spotwright_sandbox.simulation.stack import REPO, Work
from spotwright_sandbox.simulation.stores import MemoryRegistrations, MemoryTable
from spotwright_sandbox.supply import RECLAIMED

Service = Literal["github", "ec2", "ssm", "table"]

BUSY_LAG_SECONDS = 60
"""How long after a job's start GitHub may still call its runner idle (actions/runner#4422)."""


class World:
    """`policy` comes from `rules`, and `deadlines` are the fields of Deadlines.

    `caps` holds the `max_runners` of `gpu`, of `cpu` and of the `stack`.
    `regions` names those beside the home region, which is the one of `ec2`, `supply` and `registrations`.
    """

    def __init__(
        self,
        policy: Sequence[Setting] | None = None,
        *,
        seed: int = 0,
        caps: Mapping[str, int] | None = None,
        regions: Sequence[str] = (),
        **deadlines: Any,
    ) -> None:
        self.clock, self.seed = Clock(), seed
        self.github = FakeGitHub(self.clock, random=self.random("github"), webhook_secret=WEBHOOK_SECRET)
        self.github.add_repo(REPO)
        named = [*stack.rules(runner="cpu"), *(policy or ())]
        self.settings = stack.settings(
            named, deadlines, self.github.app_id, self.github.api_url, caps, regions
        )
        self.calls = Calls(self.clock, self.random("calls"))
        self._by_runner: dict[str, Host] = {}
        self.regions = {region or stack.REGION: self._new_region(region) for region in (HOME, *regions)}
        """By name, the home region first."""
        home = self.regions[stack.REGION]
        self.ec2, self.supply, self.registrations = home.ec2, home.ec2.supply, home.registrations
        self.table = MemoryTable(self.clock, self.calls)
        self.post = MessageBus(self.clock, self.random("post"))
        self.hosts: dict[str, Host] = {}
        self.events: list[Event] = []
        self.summary: dict[str, Any] = {}
        self.boot: Callable[[Instance], Boot] = lambda instance: Boot()
        self.on_host: Callable[[Host], object] = lambda host: None
        self.runs_of_controller = 0
        self.timed_passes: list[float] = []
        """When each ended."""
        self.audit = Audit(self.settings, list(self.regions.values()), self.hosts)
        self.github.on_webhook = self._deliver
        lags = self.random("busy")
        self.github.actions.busy_lag = lambda: lags.uniform(0, BUSY_LAG_SECONDS)
        self.github.on_job_started, self.github.on_runner_gone = self._job_started, self._runner_gone
        self._jitter = self.random("controller")
        self._function = Function(self.clock, self.calls, self.post, self._new_controller, self._passed)
        self.post.on_arrival = self._function.poll
        self.clock.after(TIMER_SECONDS, self._tick)

    @property
    def controller(self) -> Controller:
        return self._function.controller

    @controller.setter
    def controller(self, controller: Controller) -> None:
        self._function.use(controller)

    @property
    def paused(self) -> bool:
        """The controller does not run."""
        return self._function.paused

    @paused.setter
    def paused(self, paused: bool) -> None:
        self._function.paused = paused
        self._function.poll()

    @property
    def timeouts(self) -> int:
        """How often Lambda ended the controller for running too long."""
        return self._function.timeouts

    def random(self, purpose: str) -> Random:
        """One stream for each purpose, so that a change to one leaves the others as they were."""
        return Random(f"{self.seed} {purpose}")

    def restart(self) -> None:
        """A new process, which remembers nothing."""
        self._function.restart()

    # What people and the cloud do

    def push(self, *jobs: Work, repo: str = REPO, **details: Any) -> FakeRun:
        """`details` are those of `FakeGitHub.start_run`."""
        return self.github.start_run(repo, jobs or [stack.job()], **details)

    def host_of(self, job: FakeJob) -> Host:
        assert job.runner, f"{job.name} never had a runner"
        return self._by_runner[job.runner.name]

    def reclaim(self, host: Host, *, notice: bool = True, graceful: bool = False) -> None:
        """A job that is cut short ends `cancelled` if `graceful`, and otherwise `failure` ten minutes on."""
        assert host.instance.seen.market == "spot", "EC2 takes back only spot machines"
        if host.stage == "ended":
            return
        if notice:
            host.notice(graceful)
            self._forward(host, noticed=True)
        else:
            self._around(host.region).ec2.end(host.id, RECLAIMED)

    def outage(self, service: Service, minutes: float) -> None:
        """From now, in every region. For one region's, see its `endpoint`.

        GitHub's also loses its webhooks, with no record, and keeps runners from connecting.
        """
        self.calls.down.add(service)
        self.clock.after(minutes * 60, partial(self.calls.down.discard, service))

    def told(self, run: FakeRun) -> str:
        """All that the check runs on its commit say."""
        return "\n".join(f"{each.title}\n{each.summary}" for each in run.repo.checks[run.sha])

    # Time

    def run(self, minutes: float) -> None:
        self._run_to(self.clock.now + minutes * 60, lambda: False)

    def until(self, done: Callable[[], object], minutes: float = 60) -> float:
        """Returns the minutes that it took."""
        started = self.clock.now
        if not self._run_to(started + minutes * 60, done):
            raise TimeoutError(f"Still waiting after {minutes:g} minutes. Last run: {self.summary}")
        return (self.clock.now - started) / 60

    def settle(self, minutes: float = 480) -> list[str]:
        """Runs until nothing has moved for a while, and returns every broken promise."""
        end, quiet = self.clock.now + minutes * 60, 0
        while quiet < 3 and self.clock.now < end:
            self.run(5)
            is_busy = self.audit.running() or self.audit.litter() or self.audit.open_jobs()
            quiet = 0 if is_busy else quiet + 1
        return self.audit.findings()

    def _run_to(self, end: float, done: Callable[[], object]) -> bool:
        """It stops only between invocations, so in a rush it may run past `end`."""
        while self._function.running or not done():
            if self.clock.now >= end and not self._function.running:
                return False
            due = self.clock.next_due
            self.clock.advance_to(due if self._function.running else min(end, due))
        return True

    def _tick(self) -> None:
        self.clock.after(TIMER_SECONDS, self._tick)
        self.audit.watch()
        self._function.tick()

    def _passed(self, summary: dict[str, Any]) -> None:
        self.summary = summary
        self.runs_of_controller += 1
        if summary["timer"]:
            self.timed_passes.append(self.clock.now)

    def _new_controller(self) -> Controller:
        ports = self.github.client(self._send), self.ec2, self.registrations, self.table
        together = partial(self.clock.together, threads=THREADS)
        others = {name: Region(each.ec2, each.registrations) for name, each in self.regions.items()}
        rest = self._record, self.clock, self._jitter, together
        return Controller(self.settings, *ports, *rest, elsewhere=others.__getitem__)

    # Wiring

    def _new_region(self, region: str) -> Surroundings:
        clock, settings = self.clock, self.settings
        endpoint = Endpoint(clock, self.calls, self.random(f"endpoint {region}"))
        ec2 = Ec2(clock, endpoint, settings.owner_tag, region)
        ec2.on_launch, ec2.on_end = partial(self._launched, region), self._ended
        registrations = MemoryRegistrations(clock, endpoint, self._registered)
        return Surroundings(
            clock,
            endpoint,
            ec2,
            self.github,
            registrations,
            settings.deadlines,
            self._by_runner,
            self.calls.down,
        )

    def _around(self, region: str) -> Surroundings:
        return self.regions[self.settings.name_of(region)]

    def _forward(self, host: Host, noticed: bool) -> None:
        if not self._around(host.region).endpoint.is_down("ec2.event"):
            self.post.event(MachineSeen(host.id, self.clock.now, noticed))

    def _deliver(self, hook: Webhook) -> int:
        return HTTPStatus.OK if "github" in self.calls.down else self.post.webhook(hook.headers, hook.body)

    def _send(self, request: Request) -> Response:
        return self.calls.make(f"github.{self.github.route_of(request)}", lambda: self.github.send(request))

    def _record(self, kind: Kind, **fields: Any) -> Event:
        self.events.append(Event(kind, **{"at": self.clock.now, "pool": stack.STACK, **fields}))
        return self.events[-1]

    def _registered(self, name: str) -> None:
        if host := self.hosts.get(machine_of(name)):
            host.registered(name)

    def _launched(self, region: str, instance: Instance) -> None:
        host = self.hosts[instance.seen.id] = Host(instance, self.boot(instance), self._around(region))
        self.on_host(host)

    def _ended(self, instance: Instance) -> None:
        host = self.hosts[instance.seen.id]
        host.ended()
        self._forward(host, noticed=False)

    def _job_started(self, job: FakeJob) -> None:
        if job.runner and (host := self._by_runner.get(job.runner.name)):
            host.start(job)

    def _runner_gone(self, runner: FakeRunner) -> None:
        host = self._by_runner.get(runner.name)
        if host and host.runner is runner:
            host.runner_exited()
