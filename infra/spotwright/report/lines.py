"""Reads lines of events, and keeps account of each one that cannot be used."""

import io
import json
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # Pydantic refuses the standard one before Python 3.12.

from spotwright.parsing import jsonfile
from spotwright.parsing.text import decode, gunzip
from spotwright.report.model import Damage
from spotwright_runtime.protocol.events import Event as StoredEvent
from spotwright_runtime.protocol.events import Kind

MAX_LINE = 64 * 1024
MAX_FILE_MIB = 2048  # Once unpacked.
MAX_ARRAY_MIB = 64  # An array is held in memory, where lines are not.
MOST_NAMED = 1000
_USE_LINES = "put each event on a line of its own, as `jq -c '.[]'` does"
_YEAR = 366 * 86_400
_OUTCOMES = {
    "finish": ("done", "failed", "lost", "dead", "cancelled"),
    "end": ("reclaimed", "retired", "failed", None),
}

Event = dict[str, Any]
Document = tuple[str, IO[bytes]]
"""A file or a stored object, with the name to cite it by."""

_Seconds = Annotated[float, Field(ge=0, le=5 * _YEAR)]


# Not strict, because an event may quote its numbers.
@with_config(ConfigDict(allow_inf_nan=False))
class _Fields(TypedDict):
    version: int
    kind: Kind
    at: float
    pool: str
    host: NotRequired[str | None]
    machine_type: NotRequired[str | None]
    zone: NotRequired[str | None]
    market: NotRequired[Literal["spot", "on-demand"] | None]
    slots: NotRequired[Annotated[int, Field(ge=0, le=1_000_000)] | None]
    task: NotRequired[str | None]
    outcome: NotRequired[str | None]
    seconds: NotRequired[_Seconds | None]
    wasted_seconds: NotRequired[_Seconds | None]
    detail: NotRequired[str | None]
    repo: NotRequired[str | None]
    workflow: NotRequired[str | None]
    run: NotRequired[str | None]
    queue_seconds: NotRequired[_Seconds | None]
    boot_seconds: NotRequired[_Seconds | None]
    region: NotRequired[str | None]
    due_at: NotRequired[Annotated[float, Field(ge=1e9, le=1e10)] | None]


class Reader:
    def __init__(self) -> None:
        self.damaged = self.duplicates = 0
        self.damage: list[Damage] = []
        self._hashes: set[int] = set()
        self._validator = TypeAdapter(_Fields).validator
        self._latest = time.time() + _YEAR

    def reject(self, file: str, line: int | None, reason: str) -> None:
        self.damaged += 1
        if len(self.damage) < MOST_NAMED:
            self.damage.append(Damage(file, line, reason))

    def events(self, documents: Iterable[Document], copy: IO[str] | None = None) -> Iterator[Event]:
        """`copy` gets every line, sound or not."""
        hashes, validate = self._hashes, self._validator.validate_json
        for name, stream in documents:
            for number, line in self.lines(name, stream, may_be_spread=True):
                if copy:
                    copy.write(f"{line}\n")
                if (digest := hash(line)) in hashes:
                    self.duplicates += 1
                    continue
                try:
                    event = validate(line)
                    # Each key has a colon, so most lines need no second reading to show that none repeats.
                    if (
                        line.count(":") > len(event) + ('"attempt":' in line)
                        or "true" in line
                        or "false" in line
                    ):
                        _check_fields(line, event)
                    self._check(event)
                except ValueError as error:
                    self.reject(name, number, _explain(error))
                else:
                    hashes.add(digest)
                    yield event

    def checked(
        self, name: str, events: Iterable[Mapping[str, Any]], copy: IO[str] | None = None
    ) -> Iterator[Event]:
        """For a source that makes its events, and has no lines."""
        for number, given in enumerate(events, 1):
            try:
                event = self._validator.validate_python({"version": StoredEvent.FORMAT.version, **given})
                self._check(event)
            except ValueError as error:
                self.reject(name, number, _explain(error))
            else:
                if copy:
                    print(json.dumps(event, separators=(",", ":")), file=copy)
                yield event

    def lines(self, name: str, stream: IO[bytes], may_be_spread: bool = False) -> Iterator[tuple[int, str]]:
        """Those that are not blank, with their numbers. With `may_be_spread`, an array is cut up too."""
        number, left, is_cut = 0, MAX_FILE_MIB * 2**20, False
        try:
            # A bad byte then spoils its own line, and no other.
            text = source = decode(gunzip(stream), errors="surrogateescape")
            while raw := text.readline(MAX_LINE):
                number += not is_cut
                if (left := left - len(raw)) < 0:
                    self.reject(
                        name, number, f"is past {MAX_FILE_MIB} MiB, and so is the rest: split the file"
                    )
                    return
                line = raw.strip()
                if may_be_spread and line:
                    may_be_spread = False
                    if jsonfile.is_spread(line):
                        whole = raw + source.read(MAX_ARRAY_MIB * 2**20)
                        if len(whole) > MAX_ARRAY_MIB * 2**20:
                            self.reject(
                                name, number, f"starts JSON of over {MAX_ARRAY_MIB} MiB: {_USE_LINES}"
                            )
                            return
                        if (found := jsonfile.as_lines(whole, number)) is not None:
                            yield from found
                            return
                        text, number = io.StringIO(whole), number - 1
                        continue
                was_cut, is_cut = is_cut, len(raw) == MAX_LINE and raw[-1] != "\n"
                if is_cut and not was_cut:
                    self.reject(name, number, f"is over {MAX_LINE // 1024} KiB: write one record a line")
                elif line and not was_cut:
                    yield number, line
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            self.reject(name, number + 1, f"cannot be read from here on: {error}")

    def _check(self, event: Event) -> None:
        kind = event["kind"]
        if not StoredEvent.FORMAT.reads(event["version"]):
            raise ValueError(_other_version(event["version"]))
        if not 1e9 <= event["at"] <= self._latest:
            raise ValueError(f"`at` is {event['at']:g}, which is no recent time in seconds since 1970")
        if kind in _OUTCOMES and event.get("outcome") not in _OUTCOMES[kind]:
            raise ValueError(
                f"`outcome` of `{kind}` must be one of {', '.join(filter(None, _OUTCOMES[kind]))}"
            )
        if kind in ("launch", "end") and not event.get("host"):
            raise ValueError(f"`{kind}` names no `host`")
        if (wasted := event.get("wasted_seconds")) and wasted > (event.get("seconds") or 0) + 1:
            raise ValueError("`wasted_seconds` is more than `seconds`")


def _check_fields(line: str, event: Event) -> None:
    """Refuses what pydantic lets pass: a repeated key, and `true` as the number 1."""
    for key, value in jsonfile.loads(line).items():
        if key in event and isinstance(value, bool):
            raise ValueError(f"`{key}` is {str(value).lower()}: should be a number")


def _other_version(version: int) -> str:
    return f"{StoredEvent.FORMAT.mismatch(version)}: upgrade Spotwright"


def _explain(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors(include_url=False)[0]
    if first["type"] == "string_unicode":
        return "is not UTF-8 text"
    if not first["loc"]:
        is_joined = str(first["input"]).startswith("\ufeff")
        return jsonfile.JOINED if is_joined else "is not a JSON object on one line"
    if first["type"] == "missing":
        version = first["input"].get("version")
        other = isinstance(version, int) and not StoredEvent.FORMAT.reads(version)
        return _other_version(version) if other else f"has no `{first['loc'][0]}`"
    return f"`{first['loc'][0]}` is {first['input']!r:.40}: {first['msg'].removeprefix('Input ')}"
