"""One of several regions. A failed call is recorded, and no more are made until a probe has been answered."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from spotwright_runtime.ci.control import outages
from spotwright_runtime.ci.control.outages import Api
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

log = logging.getLogger(__name__)


class RegionFailed(CloudError):
    """Recorded as an outage, which is reported once a minute and not for each call."""


class GuardedRegion:
    """Both `Machines` and `Registrations`."""

    def __init__(self, region: str, ports: Region, shared: Shared, clock: Callable[[], float]) -> None:
        self._region, self._shared, self._clock = region, shared, clock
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
        answer = self._try(
            "launch", lambda: self._machines.launch(runner, placements, market, token, tags, count)
        )
        throttle = next((why.code for _, why in answer.refusals if why.kind == "throttle"), None)
        if throttle and not answer.machines:
            now = self._clock()
            outages.note_failure(self._shared, self._region, "launch", throttle, now, took=0, answered=True)
        else:
            outages.note_recovery(self._shared, self._region, "launch")
        return answer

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
            self._try(api, register if api == "ssm" else lambda: list(self._machines.owned()))
            outages.note_recovery(self._shared, self._region, api)

    def _call(self, api: Api, action: Callable[[], _Answer]) -> _Answer:
        if outage := outages.current(self._shared, self._region, api):
            raise RegionFailed(outage.error)
        return self._try(api, action)

    def _try(self, api: Api, action: Callable[[], _Answer]) -> _Answer:
        started = self._clock()
        try:
            return action()
        except CloudError as error:
            if error.code in _ABOUT_ONE_MACHINE:
                raise
            log.warning("A call failed in %s: %s", self._region or "the home region", error)
            now, answered = self._clock(), 400 <= error.status < 500
            outages.note_failure(
                self._shared, self._region, api, str(error), now, took=now - started, answered=answered
            )
            raise RegionFailed(str(error), code=error.code, status=error.status) from None
