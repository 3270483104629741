"""EC2 as the runner controller meets it, with the truth about every machine kept for the audit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from zlib import crc32

from spotwright_runtime.ci.ports import Launched, Machine, Market, Refusal
from spotwright_runtime.ci.registration import OWNER_TAG
from spotwright_runtime.ci.settings import HOME, Placement, RunnerSettings
from spotwright_runtime.cloud.ports import CloudError
from spotwright_sandbox.simulation.calls import cloud_call
from spotwright_sandbox.simulation.clock import Clock
from spotwright_sandbox.simulation.endpoint import Endpoint
from spotwright_sandbox.supply import SHUT_ITSELF_DOWN, TERMINATED, THROTTLED, Supply, Usage

VISIBLE_SECONDS = 3600
_LISTING_SECONDS = 0.001
"""For each machine."""


class _TokenBucket:
    """As in "Request throttling for the Amazon EC2 API"."""

    def __init__(self, clock: Clock, size: int, refill: float) -> None:
        self._clock, self._size, self._refill = clock, size, refill
        self._tokens, self._at = float(size), clock.now

    def take(self, count: int) -> bool:
        now = self._clock.now
        self._tokens, self._at = min(self._size, self._tokens + (now - self._at) * self._refill), now
        if self._tokens < count:
            return False
        self._tokens -= count
        return True


@dataclass
class Instance:
    seen: Machine
    """As DescribeInstances would give it."""
    usage: Usage
    ended_at: float | None = None
    noticed_at: float | None = None
    console: str = ""


@dataclass(frozen=True)
class Request:
    at: float
    market: Market
    placements: tuple[Placement, ...]
    answer: Launched


class Ec2:
    def __init__(self, clock: Clock, calls: Endpoint, owner_tag: str, region: str = HOME) -> None:
        self._clock, self._calls, self._owner_tag, self.region = clock, calls, owner_tag, region
        self.supply = Supply(lambda: (each.usage for each in self.running.values()))
        self.lag_seconds = 5.0
        """How long DescribeInstances and TerminateInstances may not know of a new machine."""
        self.instances: dict[str, Instance] = {}
        self.running: dict[str, Instance] = {}
        self.requests: list[Request] = []
        self.misuses: list[str] = []
        self.on_launch: Callable[[Instance], None] = lambda instance: None
        self.on_end: Callable[[Instance], None] = lambda instance: None
        self._listed: dict[str, Instance] = {}
        self._tokens: dict[str, tuple[object, Launched]] = {}
        self._fleet_calls, self._launches = _TokenBucket(clock, 50, 5), _TokenBucket(clock, 1000, 2)

    @cloud_call("ec2.launch")
    def launch(
        self,
        runner: RunnerSettings,
        placements: Sequence[Placement],
        market: Market,
        token: str,
        tags: Mapping[str, str],
        count: int = 1,
    ) -> Launched:
        placements = tuple(placements)
        if any(place.region != self.region for place in placements):
            return self._misused("InvalidSubnetID.NotFound", token, placements)
        if runner.template(self.region).id.partition("@")[2] != self.region:
            return self._misused("InvalidLaunchTemplateId.NotFound", token, placements)
        asked = (runner.template(self.region), placements, market, dict(tags), count)
        if len(token) > 64 or not token.isascii() or any(len(value) > 256 for value in tags.values()):
            return self._misused("InvalidParameterValue", token, placements)
        if not placements or not set(placements) <= set(runner.ladder):
            return self._misused("InvalidFleetConfiguration", token, placements)
        if token in self._tokens:
            before, answer = self._tokens[token]
            return (
                answer if before == asked else self._misused("IdempotentParameterMismatch", token, placements)
            )
        if not (self._fleet_calls.take(1) and self._launches.take(count)):
            return Launched(refusals=tuple((place, THROTTLED) for place in placements))
        refusals, made = [], list[Instance]()
        for place in placements:
            while len(made) < count and not (refusal := self.refusal(place, market)):
                made.append(self._create(place, market, tags))
            if len(made) == count:
                break
            assert refusal
            refusals.append((place, refusal))
        answer = Launched(tuple(each.seen for each in made), tuple(refusals))
        self._tokens[token] = asked, answer
        self.requests.append(Request(self._clock.now, market, placements, answer))
        for instance in made:
            self.on_launch(instance)
        return answer

    def owned(self) -> Iterator[Machine]:
        now = self._clock.now
        self._listed = {
            name: each
            for name, each in self._listed.items()
            if each.ended_at is None or now - each.ended_at < VISIBLE_SECONDS
        }
        known_by = now - self.lag_seconds
        yield from self._calls.make(
            "ec2.owned",
            lambda: [each.seen for each in self._listed.values() if each.seen.launched_at <= known_by],
            len(self._listed) * _LISTING_SECONDS,
        )

    @cloud_call("ec2.terminate")
    def terminate(self, machine_id: str) -> None:
        if machine_id not in self.instances:
            self.misuses.append(f"{machine_id} is not this stack's, and was terminated")
        elif self._clock.now - self.instances[machine_id].seen.launched_at < self.lag_seconds:
            raise CloudError(f"{machine_id} does not exist", code="InvalidInstanceID.NotFound")
        else:
            self.end(machine_id, TERMINATED)

    def console(self, machine_id: str) -> str:
        instance = self.instances.get(machine_id)
        return self._calls.make("ec2.console", lambda: instance.console if instance else "")

    def tag(self, machine_id: str, key: str, value: str) -> None:
        instance = self.instances[machine_id]
        instance.seen = replace(instance.seen, tags={**instance.seen.tags, key: value[:256]})

    def end(self, machine_id: str, code: str) -> None:
        if instance := self.running.pop(machine_id, None):
            instance.ended_at = self._clock.now
            reported = None if code == SHUT_ITSELF_DOWN else instance.ended_at
            instance.seen = replace(instance.seen, alive=False, end_code=code, ended_at=reported)
            self.on_end(instance)

    def refusal(self, place: Placement, market: Market) -> Refusal | None:
        """What a request would be told now."""
        return self.supply.refusal(_usage(place, market))

    def _misused(self, code: str, token: str, placements: Sequence[Placement]) -> Launched:
        self.misuses.append(f"{code} for token {token}")
        return Launched(refusals=tuple((place, Refusal("configuration", code)) for place in placements))

    def _create(self, place: Placement, market: Market, tags: Mapping[str, str]) -> Instance:
        name = f"i-{crc32(self.region.encode()):08x}{len(self.instances) + 1:09x}"
        tags = {**tags, OWNER_TAG: self._owner_tag}
        instance = Instance(
            Machine(name, place.machine_type, place.zone, market, self._clock.now, tags),
            _usage(place, market),
        )
        self.instances[name] = self.running[name] = self._listed[name] = instance
        return instance


def _usage(place: Placement, market: Market) -> Usage:
    return Usage(market, place.machine_type, place.zone, place.vcpus)
