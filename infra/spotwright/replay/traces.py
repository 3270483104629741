"""Reads availability traces: one JSON file a zone, with the count of machines to be had at each tick."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spotwright.errors import InputError
from spotwright.parsing import jsonfile
from spotwright.parsing.text import read_text

MAX_MIB = 20
MOST_TRACES = 64
_LONGEST_STEP_SECONDS = 86400
_ZONE_NAME = re.compile(r"([a-z]{2}(?:-[a-z]+)+-\d)[a-z](?:_(.+))?")
# AWS's `us-west-2` and Google Cloud's `us-central1`, which their zones' names begin with.
_REGION = re.compile(
    r"[a-z]+-(?:(?:gov|iso[a-z]?|de)-)?(?:(?:north|south)?(?:east|west)|north|south|central)-?\d+"
)
_SHAPE = 'A trace reads {"metadata": {"gap_seconds": 300}, "data": [1, 1, 0]}.'


@dataclass(frozen=True)
class Trace:
    name: str
    step_seconds: float
    counts: Sequence[float]

    @property
    def seconds(self) -> float:
        return self.step_seconds * len(self.counts)


def load_traces(paths: Sequence[Path]) -> list[Trace]:
    """In the order given. A folder stands for its `.json` files, by name."""
    files: dict[Path, Path] = {}
    try:
        for path in paths:
            for file in _files_in(path) if path.is_dir() else [path]:
                files.setdefault(file.absolute(), file)
        if len(files) > MOST_TRACES:
            raise InputError(f"{len(files)} traces are over the limit of {MOST_TRACES}. Give one region's.")
        return [_read(file) for file in files.values()]
    except OSError as error:
        raise InputError(f"{error.filename}: cannot read the trace: {error.strerror}.") from None


def mixed_markets(traces: Sequence[Trace]) -> str | None:
    """A caution if names such as `us-west-2a_v100_1` show more than one region or kind of machine."""
    names = filter(None, (_ZONE_NAME.fullmatch(trace.name) for trace in traces))
    patterns = sorted({f"{name[1]}*{name[2] or ''}.json" for name in names})
    if len(patterns) < 2:
        return None
    return (
        "By their names, these traces mix regions or machines. They are replayed as zones of one region, "
        f"which flatters spot. Give one set at a time: {', '.join(patterns)}."
    )


def region_of(trace: Trace) -> str:
    if found := _REGION.search(trace.name.lower()):
        return found[0]
    raise InputError(
        f"--regions finds no region in the name of the trace `{trace.name}`. "
        "Name its file after its zone, such as us-west-2a.json or us-central1-c_v100_1.json."
    )


def mixed_machines(traces: Sequence[Trace]) -> str | None:
    """As `mixed_markets`, for traces that are meant to span regions."""
    machines = sorted({_REGION.split(trace.name.lower())[-1].partition("_")[2] for trace in traces} - {""})
    if len(machines) < 2:
        return None
    return (
        "By their names, these traces mix machines. They are replayed as one type, which flatters spot. "
        f"Give one set at a time: {', '.join(f'*_{each}.json' for each in machines)}."
    )


def _files_in(folder: Path) -> list[Path]:
    found = sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() == ".json" and not file.name.startswith(".") and file.is_file()
    )
    if not found:
        raise InputError(f"{folder} has no .json file. Give the folder that holds the traces themselves.")
    return found


def _read(file: Path) -> Trace:
    text = read_text(file, str(file), MAX_MIB, "replay a shorter period")
    try:
        body = jsonfile.loads(text)
    except jsonfile.RefusedError as error:
        raise InputError(f"{file}: {error}.") from None
    except ValueError as error:
        raise InputError(f"{file} is not JSON: {error}. {_SHAPE}") from None
    try:
        step, counts = body["metadata"]["gap_seconds"], body["data"]
    except (KeyError, TypeError):
        raise InputError(f"{file} needs `metadata.gap_seconds` and `data`. {_SHAPE}") from None
    if type(step) not in (int, float) or not 1 <= step <= _LONGEST_STEP_SECONDS:
        raise InputError(
            f"{file}: `gap_seconds` is {step!r:.40}. Give a number from 1 to {_LONGEST_STEP_SECONDS}."
        )
    if not isinstance(counts, list) or not counts:
        raise InputError(f"{file}: `data` must list a count for each tick. {_SHAPE}")
    for tick, count in enumerate(counts):
        if not isinstance(count, int | float) or not count >= 0 or count % 1 != 0:
            raise InputError(f"{file}: `data[{tick}]` is {count!r:.40}. Give a whole count, 0 or more.")
    return Trace(file.stem, step, counts)
