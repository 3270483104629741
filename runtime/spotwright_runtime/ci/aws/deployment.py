"""The controller, wired to one stack's resources. It is kept between runs, and follows their settings."""

import functools
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import Any, Callable, Optional

import boto3

from spotwright_runtime.ci.aws.cache_grants import CognitoCache
from spotwright_runtime.ci.aws.machines import Ec2Machines
from spotwright_runtime.ci.aws.registrations import SsmRegistrations
from spotwright_runtime.ci.aws.secret import Secret
from spotwright_runtime.ci.aws.table import DynamoTable
from spotwright_runtime.ci.control.controller import Busy, Controller
from spotwright_runtime.ci.control.operator_records import HEARTBEAT, Heartbeat
from spotwright_runtime.ci.control.state_store import StateStore
from spotwright_runtime.ci.github.app import rsa_signer
from spotwright_runtime.ci.github.client import GitHub
from spotwright_runtime.ci.github.errors import BadKey
from spotwright_runtime.ci.messages import Message
from spotwright_runtime.ci.ports import Region
from spotwright_runtime.ci.settings import HOME, SETTINGS_KEY, CiSettings
from spotwright_runtime.cloud.ports import CloudError, Store, Stored
from spotwright_runtime.functions.clients import Factory, connect
from spotwright_runtime.protocol.events import Recorder
from spotwright_runtime.protocol.formats import decode, encode

_KEY_SECONDS = 30
LAUNCH_SECONDS = 30
REGION_ATTEMPTS, REGION_SECONDS = 2, 8
"""For the other calls to one of several regions, where one that hangs holds up the rest."""
_POLL_SECONDS = 5

log = logging.getLogger(__name__)


class SweepFailed(Exception):
    """Stops `pulumi destroy` while there is still a function that can try again."""


class Deployment:
    def __init__(
        self,
        store: Store,
        region: str,
        client: Factory = boto3.client,
        clock: Callable[[], float] = time.time,
        *,
        api_url: Optional[str] = None,
        sleep: Callable[[float], None] = time.sleep,
        random: Optional[Random] = None,
    ) -> None:
        """`api_url` stands in for the one in the settings."""
        self.clock, self.sleep, self.random = clock, sleep, random or Random()
        self.client = functools.cache(functools.partial(connect, client, region=region))
        self._region, self._api_url = region, api_url
        self._store = store
        self._connecting = threading.Lock()  # boto3's default session makes clients in one thread at a time.
        self._github = functools.lru_cache(1)(self._connect_github)
        self._followed: Optional[Stored] = None

    def handle(
        self, messages: Sequence[Message] = (), timer: bool = False, deadline: Optional[float] = None
    ) -> dict[str, Any]:
        """Raises Busy if another run holds the lock."""
        self._follow_settings()
        try:
            summary = self._controller.handle(list(messages), timer, deadline or self.clock() + 60)
        finally:
            self._recorder.flush()
        if summary["timer"]:
            with suppress(CloudError):  # The pass is saved, and its messages must not come again.
                self._table.put(*HEARTBEAT, encode(Heartbeat(self.clock(), summary["errors"])))
        return summary

    def defer(self, messages: Sequence[Message], timer: bool) -> None:
        self._follow_settings()
        self._controller.defer(messages, timer)

    def has_deferred(self) -> bool:
        return self._controller.has_deferred()

    def open(self, deadline: float, region: Optional[str] = None) -> dict[str, Any]:
        """Undoes a sweep. It keeps trying, since a new role's permissions take a while to hold everywhere."""
        while True:
            try:
                self._follow_settings()
                self._controller.reopen(region)
            except CloudError:
                if self.clock() + _POLL_SECONDS >= deadline:
                    raise
                self.sleep(_POLL_SECONDS)
            else:
                return {"status": "ready"}

    def sweep(self, deadline: Optional[float] = None, region: Optional[str] = None) -> dict[str, Any]:
        """Ends every machine, or one region's, and waits: one that is still there holds its subnet."""
        deadline = deadline or self.clock() + 240
        self._follow_settings()
        try:
            regions = [region] if region else [HOME, *self._unswept_regions()]
            seen = set(self._remaining(regions)[0])
            self._sweep_gently((self.clock() + deadline) / 2, region)
            return self._end_all(regions, seen, deadline)
        except (CloudError, SweepFailed):
            # Pulumi keeps the invocation in its state, so the next `pulumi up` would not call `open`.
            with suppress(CloudError):
                self._controller.reopen(region)
            raise

    def read_state(self) -> StateStore:
        """A copy of the records, only to read."""
        self._follow_settings()
        state = StateStore(self._table, lambda *_, **__: None, self.clock)
        state.load()
        return state

    def _unswept_regions(self) -> list[str]:
        """The controller may have lost its rights in one that has been swept."""
        closed: list[str] = []
        if self._settings.regions:
            with suppress(CloudError):  # The bill must stop without the table too.
                closed = StateStore(self._table, lambda *_, **__: None, self.clock).closed_regions()
        return [region for region in self._settings.regions if region not in closed]

    def _remaining(self, regions: list[str]) -> tuple[dict[str, tuple[str, str]], list[str]]:
        """Each machine's region and state, and the regions' failures. One's does not spare another."""
        found: dict[str, tuple[str, str]] = {}
        failures = []
        for region in regions:
            try:
                found |= {id_: (region, state) for id_, state in self._ec2(region).remaining().items()}
            except CloudError as error:
                if len(regions) == 1:
                    raise
                failures.append(f"any in {self._settings.name_of(region)} ({error})")
        return found, failures

    def _sweep_gently(self, deadline: float, region: Optional[str]) -> None:
        """The controller also takes the runners off GitHub, and records their ends."""
        while self.clock() < deadline:
            try:
                self._controller.sweep(deadline, region)
            except Busy:
                self.sleep(_POLL_SECONDS)
                continue
            except Exception:
                # Whatever is wrong with GitHub, its key or our own state, the bill must stop.
                log.exception("Runners may stay listed on GitHub until it drops them")
            break
        self._recorder.flush()

    def _end_all(self, regions: list[str], seen: set[str], deadline: float) -> dict[str, Any]:
        while True:
            self.sleep(1)  # A machine that was launched a moment ago is not listed at once.
            remaining, failures = self._remaining(regions)
            seen |= set(remaining)
            standing = sorted((id_, at) for id_, (at, state) in remaining.items() if state != "shutting-down")
            failures += [failure for each in standing if (failure := self._end(*each))]
            if not remaining or self.clock() + _POLL_SECONDS >= deadline:
                break
            self.sleep(_POLL_SECONDS - 1)
        if failures:
            raise SweepFailed(f"End these runners' machines, and destroy again: {'; '.join(failures)}")
        for registrations in map(self._ssm, regions):
            for name in list(registrations.unread()):
                registrations.remove(name)
        return {"status": "swept", "machines": sorted(seen), "still_ending": sorted(remaining)}

    def _end(self, machine_id: str, region: str) -> Optional[str]:
        try:
            self._ec2(region).terminate(machine_id)
        except CloudError as error:
            return f"{machine_id} ({error})"
        return None

    def _follow_settings(self) -> None:
        stored = self._store.get(SETTINGS_KEY, self._followed)
        if stored is None:
            raise CloudError(f"{SETTINGS_KEY} has not been written yet", code="NoSuchKey", status=404)
        if stored is self._followed:
            return
        settings = self._settings = decode(CiSettings, stored.data)
        self._ec2, self._ssm = functools.cache(self._connect_ec2), functools.cache(self._connect_ssm)
        if self._followed is None:
            self._recorder = Recorder(self._store, self.clock, pool=settings.stack)
        self._table = DynamoTable(self.client("dynamodb"), settings.table, self.clock)
        self._controller = Controller(
            settings,
            self._github(settings.app_id, settings.private_key_arn, self._api_url or settings.api_url),
            self._ec2(HOME),
            self._ssm(HOME),
            self._table,
            self._recorder.record,
            self.clock,
            self.random,
            cache=CognitoCache(settings.cache, self.client, self.clock) if settings.cache else None,
            elsewhere=lambda region: Region(self._ec2(region), self._ssm(region)),
        )
        self._followed = stored

    def _connect_ec2(self, region: str) -> Ec2Machines:
        launcher = self._client_in(region, "ec2", attempts=1, seconds=LAUNCH_SECONDS)
        return Ec2Machines(self._client_in(region, "ec2"), launcher, self._settings.owner_tag, self.clock)

    def _connect_ssm(self, region: str) -> SsmRegistrations:
        _, partition, _, _, account, *_ = self._settings.private_key_arn.split(":")
        instances = f"arn:{partition}:ec2:{region or self._region}:{account}:instance/"
        return SsmRegistrations(self._client_in(region, "ssm"), self._settings.parameter_prefix, instances)

    def _client_in(self, region: str, service: str, **limits: float) -> Any:
        if not limits and (region or self._settings.regions):
            limits = {"attempts": REGION_ATTEMPTS, "seconds": REGION_SECONDS}
        with self._connecting:
            return self.client(service, region=region or self._region, **limits)

    def _connect_github(self, app_id: int, key_arn: str, api_url: str) -> GitHub:
        """The key is read only to sign, so machines are reaped and swept without one."""
        key = Secret(self.client("secretsmanager"), key_arn, self.clock)
        parsed = functools.lru_cache(1)(rsa_signer)

        def sign(message: bytes) -> bytes:
            pem = key.value(_KEY_SECONDS)
            if pem is None:
                raise BadKey(
                    "The stack has no GitHub App key yet. Set it, and run `pulumi up`.", code="BadKey"
                )
            return parsed(pem)(message)

        return GitHub(app_id, sign, api_url, clock=self.clock)
