"""The records in the table: read once a pass, and written when they change."""

import json
import logging
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Optional, Union

from spotwright_runtime.ci.control.records import Deferred, HostRecord, RunRecord, Shared
from spotwright_runtime.ci.ports import Table, Together
from spotwright_runtime.protocol.events import Kind
from spotwright_runtime.protocol.formats import AnyRecord, Format, FormatError, StoredRecord, decode

Kept = Union[RunRecord, HostRecord, Shared]

# GitHub lets a run last 35 days, and be re-run for 30.
_KEPT_SECONDS = 36 * 86400
_DEFERRED_SECONDS = 86400
_COMPRESS_OVER_BYTES = 32_000
THREADS = 10
"""As many as boto3 keeps connections for."""

log = logging.getLogger(__name__)


def in_threads(calls: Sequence[Callable[[], None]]) -> None:
    if len(calls) == 1:
        calls[0]()
        return
    with ThreadPoolExecutor(THREADS) as threads:
        outcomes = [threads.submit(call) for call in calls]
    for outcome in outcomes:
        outcome.result()


class StateStore:
    """An event is recorded only once the change behind it is saved, so no pass records it again."""

    def __init__(
        self,
        table: Table,
        record: Callable[..., object],
        clock: Callable[[], float],
        together: Together = in_threads,
    ) -> None:
        self._table, self._record, self._clock, self._together = table, record, clock, together
        self.runs: dict[str, RunRecord] = {}
        self.hosts: dict[str, HostRecord] = {}
        self.shared = Shared()
        self._saved: dict[tuple[str, str], bytes] = {}
        self._events: dict[tuple[str, str], list[tuple[Kind, dict[str, Any]]]] = {}
        self._in_step = False

    def load(self) -> None:
        """Decoding is slow, so a record that the last pass left just so is kept."""
        before = self._saved if self._in_step else {}
        self._saved, self._events, self._in_step = {}, {}, False
        self.runs = self._load("run", RunRecord, self.runs, before)
        self.hosts = self._load("host", HostRecord, self.hosts, before)
        self.shared = self._load("shared", Shared, {"all": self.shared}, before).get("all") or Shared()

    def event(self, about: Kept, kind: Kind, **fields: Any) -> None:
        self._events.setdefault(_place(about), []).append((kind, fields))

    def save(self, *records: Kept) -> None:
        def put(place: tuple[str, str], data: bytes) -> None:
            self._table.put(*place, data, None if place[0] == "shared" else self._clock() + _KEPT_SECONDS)
            self._saved[place] = data

        encoded = {_place(kept): _encode(kept) for kept in records}
        try:
            self._together(
                [partial(put, at, data) for at, data in encoded.items() if self._saved.get(at) != data]
            )
        finally:
            for place, data in encoded.items():
                if self._saved.get(place) == data:
                    self._record_events(place)

    def save_all(self, *, last: bool = False) -> None:
        self.save(*self.hosts.values())
        self.save(*self.runs.values())
        self.save(self.shared)
        self._in_step = last

    def forget(self, *records: Union[RunRecord, HostRecord]) -> None:
        def delete(kept: Union[RunRecord, HostRecord]) -> None:
            self._table.delete(*_place(kept))
            self._saved.pop(_place(kept), None)
            (self.runs if isinstance(kept, RunRecord) else self.hosts).pop(kept.key, None)

        try:
            self._together([partial(delete, kept) for kept in records])
        finally:
            for kept in records:
                if kept.key not in (self.runs if isinstance(kept, RunRecord) else self.hosts):
                    self._record_events(_place(kept))

    def defer(self, key: str, news: Deferred) -> None:
        """Needs no lock."""
        self._table.put("deferred", key, _encode(news), self._clock() + _DEFERRED_SECONDS)

    def deferred(self) -> dict[str, Deferred]:
        return {key: _decode(Deferred, data, key) or Deferred() for key, data in self._table.all("deferred")}

    def has_deferred(self) -> bool:
        return any(True for _ in self._table.all("deferred"))

    def drop_deferred(self, keys: Iterable[str]) -> None:
        self._together([partial(self._table.delete, "deferred", key) for key in keys])

    def read(self, kind: str, key: str, shape: type[AnyRecord]) -> Optional[AnyRecord]:
        data = self._table.get(kind, key)
        return None if data is None else _decode(shape, data, key)

    def write(self, kind: str, key: str, value: StoredRecord) -> None:
        self._table.put(kind, key, _encode(value), self._clock() + _KEPT_SECONDS)

    def retire(self, run: RunRecord) -> None:
        """Leaves a mark, so that a late message cannot bring the run back."""
        self.save(run)
        self._table.put("done", run.key, _encode(_Mark()), self._clock() + _KEPT_SECONDS)
        self.forget(run)

    def is_retired(self, key: str) -> bool:
        return self._table.get("done", key) is not None

    def close(self, region: Optional[str] = None) -> None:
        """With no region, the whole controller."""
        self._table.put(*_closing(region), _encode(_Mark()))

    def reopen(self, region: Optional[str] = None) -> None:
        self._table.delete(*_closing(region))

    def closed_regions(self) -> list[str]:
        return [region for region, _ in self._table.all("closed")]

    def is_closed(self) -> bool:
        return self._table.get("control", "closed") is not None

    def _record_events(self, place: tuple[str, str]) -> None:
        for kind, fields in self._events.pop(place, ()):
            self._record(kind, **fields)

    def _load(
        self,
        kind: str,
        shape: type[AnyRecord],
        held: dict[str, AnyRecord],
        before: dict[tuple[str, str], bytes],
    ) -> dict[str, AnyRecord]:
        loaded = {}
        for key, data in self._table.all(kind):
            kept = held[key] if key in held and before.get((kind, key)) == data else _decode(shape, data, key)
            if kept is not None:
                loaded[key], self._saved[kind, key] = kept, data
        return loaded


@dataclass
class _Mark:
    """A record whose presence is all that it says."""

    FORMAT: ClassVar[Format] = Format(1)


def _closing(region: Optional[str]) -> tuple[str, str]:
    return ("closed", region) if region else ("control", "closed")


def _place(kept: Kept) -> tuple[str, str]:
    if isinstance(kept, Shared):
        return "shared", "all"
    return "run" if isinstance(kept, RunRecord) else "host", kept.key


_to_json = json.JSONEncoder(default=vars, separators=(",", ":"), check_circular=False).encode


def _encode(value: StoredRecord) -> bytes:
    data = _to_json({"version": value.FORMAT.version, **vars(value)}).encode()
    return zlib.compress(data) if len(data) > _COMPRESS_OVER_BYTES else data


def _decode(shape: type[AnyRecord], data: bytes, key: str) -> Optional[AnyRecord]:
    try:
        return decode(shape, data if data.startswith(b"{") else zlib.decompress(data))
    except (FormatError, zlib.error) as error:
        log.error("Skipping the record %s, which GitHub and EC2 can restore: %s", key, error)
        return None
