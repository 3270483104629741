"""One of several regions. A failed call is recorded, and no more are made until a probe has been answered."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from spotwright_runtime.ci.control import outages
from spotwright_runtime.ci.control.outages import Api, Manner
from spotwright_runtime.ci.control.records import Shared
from spotwright_runtime.ci.ports import Launched, Machine, Market, Region
from spotwright_runtime.ci.registration import Registration
from spotwright_runtime.ci.settings import Placement, RunnerSettings
from spotwright_runtime.cloud.ports import CloudError

_Answer = TypeVar("_Answer")
_ABOUT_ONE_MACHINE = (
    "InvalidInstanceID.NotFound",
    "NotOurs",
    "OperationNotPermitted",
    "RegistrationTooLarge",
)
_SLOW_SECONDS, _ITEM_SECONDS = {"ec2": 6, "ssm": 6, "launch": 15}, 0.02
"""A slower answer counts as a failure while another region is up, since every job would wait behind it."""

log = logging.getLogger(__name__)


class RegionFailed(CloudError):
    """Recorded as an outage, which is reported once a minute and not for each call."""


class GuardedRegion:
    """Both `Machines` and `Registrations`."""

    def __init__(
        self, region: str, others: Sequence[str], ports: Region, shared: Shared, clock: Callable[[], float]
    ) -> None:
        self._region, self._others, self._shared, self._clock = region, others, shared, clock
        self._machines, self._registrations = ports.machines, ports.registrations

    def launch(
        self,
        runner: RunnerSettings,
        placements: Sequence[Placement],
        market: Market,
        token: str,
        tags: Mapping[str, str],
        count: int = 1,
    ) -> Launched:
        """Always made, since a launch is its own probe. `outages.may_launch` says when one is due."""
        ask = partial(self._machines.launch, runner, placements, market, token, tags, count)
        return self._try("launch", ask, is_probe=True)

    def owned(self) -> Iterator[Machine]:
        return iter(self._call("ec2", lambda: list(self._machines.owned())))

    def terminate(self, machine_id: str) -> None:
        self._call("ec2", lambda: self._machines.terminate(machine_id))

    def console(self, machine_id: str) -> str:
        return self._call("ec2", lambda: self._machines.console(machine_id))

    def put(self, name: str, registration: Registration) -> None:
        self._call("ssm", lambda: self._registrations.put(name, registration))

    def ask_to_leave(self, name: str) -> None:
        self._call("ssm", lambda: self._registrations.ask_to_leave(name))

    def remove(self, name: str) -> None:
        self._call("ssm", lambda: self._registrations.remove(name))

    def unread(self) -> Iterator[str]:
        return iter(self._call("ssm", lambda: list(self._registrations.unread())))

    def probe(self, api: Api, trial_name: str) -> None:
        def register() -> None:
            self._registrations.put(trial_name, Registration("", "", "", 0, 0, {}, {}))
            self._registrations.remove(trial_name)

        with suppress(RegionFailed):
            self._try(api, register if api == "ssm" else lambda: list(self._machines.owned()), is_probe=True)

    def _call(self, api: Api, action: Callable[[], _Answer]) -> _Answer:
        if outage := outages.current(self._shared, self._region, api):
            raise RegionFailed(outage.error)
        return self._try(api, action)

    def _try(self, api: Api, action: Callable[[], _Answer], *, is_probe: bool = False) -> _Answer:
        started = self._clock()
        try:
            answer = action()
        except CloudError as error:
            if error.code in _ABOUT_ONE_MACHINE:
                raise
            self._note(
                api, str(error), self._clock() - started, "refused" if 400 <= error.status < 500 else "failed"
            )
            raise RegionFailed(str(error), code=error.code, status=error.status) from None
        took = self._clock() - started
        allowed = _SLOW_SECONDS[api] + _ITEM_SECONDS * (len(answer) if isinstance(answer, list) else 0)
        if took > allowed and not outages.are_all_out(self._shared, self._others):
            self._note(api, f"A call took {took:.0f} seconds", took, "slow")
        elif isinstance(answer, Launched) and answer.throttled and not answer.machines:
            self._note(api, "EC2 throttles the launches", took, "refused")
        elif is_probe:
            outages.note_recovery(self._shared, self._region, api)
        return answer

    def _note(self, api: Api, error: str, took: float, manner: Manner) -> None:
        log.warning("A call failed in %s: %s", self._region or "the home region", error)
        outages.note_failure(self._shared, self._region, api, error, self._clock(), took, manner)
