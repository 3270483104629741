"""Stands between the controller and everything else: counts its calls, takes time, and kills it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar, cast

from spotwright_runtime.cloud.ports import CloudError
from spotwright_sandbox.simulation.clock import Clock

_Answer = TypeVar("_Answer")
_Method = TypeVar("_Method", bound=Callable[..., Any])
SECONDS = {"github": 0.3, "ec2": 0.3, "ec2.launch": 1.5, "ssm": 0.05, "table": 0.01}
"""By call, or else by service. The world moves on meanwhile, so what was read may no longer hold."""
RETRY_SECONDS = 2


class Crash(BaseException):
    """The controller's process is gone."""


@dataclass
class _Fault:
    name: str
    skip: int
    times: int
    after: bool
    error: BaseException


class Calls:
    """A call's name is its service, a dot and its operation. A fault's name may be any prefix of that."""

    def __init__(self, clock: Clock, random: Random) -> None:
        self._clock, self._random = clock, random
        self.counts: Counter[str] = Counter()
        self.crash_rate = 0.0
        self.error_rate = 0.0
        """The share of AWS calls that raise CloudError, half of them after taking effect."""
        self.crashes = 0
        self.dead = False
        self.down: set[str] = set()
        """Services whose every call fails."""
        self._faults: list[_Fault] = []

    def crash(self, name: str = "", *, skip: int = 0, after: bool = False) -> None:
        self._faults.append(_Fault(name, skip, 1, after, Crash()))

    def fail(self, name: str, *, times: int = 1, after: bool = False, code: str = "InternalError") -> None:
        self._faults.append(_Fault(name, 0, times, after, CloudError(f"{name}: {code}", code=code)))

    def mend(self) -> None:
        self._faults.clear()
        self.crash_rate = self.error_rate = 0.0

    def total(self, prefix: str = "") -> int:
        return sum(count for name, count in self.counts.items() if name.startswith(prefix))

    def make(self, name: str, action: Callable[[], _Answer], extra_seconds: float = 0) -> _Answer:
        if self.dead:  # A killed process runs no `finally`, so what one tries has no effect.
            raise Crash
        self.counts[name] += 1
        service = name.partition(".")[0]
        self._clock.sleep(SECONDS.get(name, SECONDS[service]) + extra_seconds)
        if service in self.down:
            self._clock.sleep(RETRY_SECONDS)
            raise CloudError(f"{name}: Service Unavailable", code="ServiceUnavailable", status=503)
        fault = self._planned(name) or self._by_chance(service)
        if fault is None:
            return action()
        try:
            if fault.after:
                action()
        finally:
            if isinstance(fault.error, Crash):
                self.dead = True
                self.crashes += 1
        raise fault.error

    def _planned(self, name: str) -> _Fault | None:
        for fault in self._faults:
            if fault.times and name.startswith(fault.name):
                if not fault.skip:
                    fault.times -= 1
                    return fault
                fault.skip -= 1
        return None

    def _by_chance(self, service: str) -> _Fault | None:
        draw = self._random.random()
        if draw < self.crash_rate:
            return _Fault("", 0, 1, self._random.random() < 0.5, Crash())
        if draw < self.crash_rate + self.error_rate and service != "github":
            error = CloudError("The connection was reset", code="InternalError")
            return _Fault("", 0, 1, self._random.random() < 0.5, error)
        return None


def cloud_call(name: str) -> Callable[[_Method], _Method]:
    """For a method whose whole body happens during the call. Its owner has `_calls`."""

    def decorate(method: _Method) -> _Method:
        return cast(_Method, lambda self, *given: self._calls.make(name, lambda: method(self, *given)))

    return decorate
