"""One region's EC2 and Parameter Store as the controller reaches them, and the ways in which they fail."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Literal, TypeVar

from spotwright_runtime.ci.aws.deployment import LAUNCH_SECONDS, REGION_ATTEMPTS, REGION_SECONDS
from spotwright_runtime.cloud.ports import CloudError
from spotwright_sandbox.simulation.calls import RETRY_SECONDS, Calls
from spotwright_sandbox.simulation.clock import Clock

_Answer = TypeVar("_Answer")
Manner = Literal["errors", "hangs", "loses answers", "acts late", "flaps", "crawls"]
"""A call whose answer is lost takes effect and hangs. One that acts late hangs, and takes effect when the
outage ends. Half of those that flap are answered, and one that crawls is answered just in time.
"""
FAILING_CALLS = (("ec2", "ssm"), ("ec2",), ("ec2.launch",), ("ssm",))
_HUNG_SECONDS = REGION_ATTEMPTS * REGION_SECONDS + 1


@dataclass(frozen=True)
class Failure:
    calls: tuple[str, ...]
    """Prefixes of their names, such as `ssm` or `ec2.launch`."""
    manner: Manner
    start: float
    end: float


class Endpoint:
    def __init__(self, clock: Clock, calls: Calls, random: Random) -> None:
        self._clock, self._calls, self._random = clock, calls, random
        self.failures: list[Failure] = []

    def fail(self, calls: tuple[str, ...], manner: Manner, minutes: float) -> None:
        self.failures.append(Failure(calls, manner, self._clock.now, self._clock.now + minutes * 60))

    def is_down(self, name: str) -> bool:
        """For a host or EventBridge, which try until they get through."""
        failure = self._failure(name)
        return failure is not None and failure.manner not in ("flaps", "crawls")

    def _failure(self, name: str) -> Failure | None:
        now = self._clock.now
        return next((each for each in self.failures if now < each.end and name.startswith(each.calls)), None)

    def failed_until(self, start: float, end: float) -> float | None:
        """The end of the last failure within that time."""
        return max(
            (each.end for each in self.failures if each.start < end and start <= each.end), default=None
        )

    def make(self, name: str, action: Callable[[], _Answer], extra_seconds: float = 0) -> _Answer:
        def reach() -> _Answer:
            failure = self._failure(name)
            if failure is None:
                return action()
            manner, seconds = failure.manner, LAUNCH_SECONDS if name == "ec2.launch" else _HUNG_SECONDS
            if manner == "flaps":
                if self._random.random() < 0.5:
                    return action()
                manner = self._random.choice(("errors", "hangs", "loses answers"))
            if manner == "crawls":
                self._clock.sleep(seconds * 0.9)
                return action()
            if manner == "errors":
                self._clock.sleep(RETRY_SECONDS)
                raise CloudError(f"{name}: Service Unavailable", code="ServiceUnavailable", status=503)
            if manner == "loses answers":
                _unheard(action)
            elif manner == "acts late":
                self._clock.after(failure.end - self._clock.now, partial(_unheard, action))
            self._clock.sleep(seconds)
            raise CloudError(f"{name}: Read timeout")

        return self._calls.make(name, reach, extra_seconds)


def _unheard(action: Callable[[], object]) -> None:
    with suppress(CloudError):
        action()
