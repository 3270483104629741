"""Each reader refuses what is past its limit, and docs/reference/limits.md states the limits in force."""

import gzip
import io
import json
import re

import pytest

from spotwright.deployed import task_list
from spotwright.errors import InputError
from spotwright.parsing import jsonfile, yamlfile
from spotwright.prices import importing
from spotwright.replay import deadline, scenario, traces
from spotwright.report import lines
from spotwright.report.github_history import saved
from spotwright.rules import from_terraform as terraform
from spotwright.workflows import document, expression_parser, expression_values, matrix, run
from spotwright_runtime.protocol.deadline_index import MOST_DEADLINES
from spotwright_runtime.tasks.task import MAX_PAYLOAD_BYTES
from tests.paths import ROOT

MIB = 2**20
UNITS = {"": 1, "KiB": 1024, "MiB": MIB}
IN_FORCE = {
    "A stack file, `Pulumi.yaml`, `repos_file`, workflow or price book": yamlfile.MAX_MIB * MIB,
    "A price file to import, after gzip": importing.MAX_MIB * MIB,
    "A task list": task_list.MAX_LIST_MIB * MIB,
    "One task": MAX_PAYLOAD_BYTES,
    "Unfinished tasks with a deadline in one pool": MOST_DEADLINES,
    "A trace": traces.MAX_MIB * MIB,
    "Traces in one replay": traces.MOST_TRACES,
    "Jobs in one replay": scenario.MOST_JOBS,
    "Steps in one replay with a deadline": deadline.MOST_STEPS,
    "A Terraform plan": terraform.MAX_PLAN_MIB * MIB,
    "A saved GitHub reply": saved.LARGEST_FILE_MIB * MIB,
    "A file of events or of the data feed, after gzip": lines.MAX_FILE_MIB * MIB,
    "A file of events that is a JSON array or indented, after gzip": lines.MAX_ARRAY_MIB * MIB,
    "One event, or one row of the data feed": lines.MAX_LINE,
    "Levels of YAML": yamlfile.MAX_DEPTH,
    "Levels of JSON": jsonfile.MAX_DEPTH,
    "Keys and values in YAML, with aliases expanded": yamlfile.MAX_VALUES,
    "Text in YAML, with aliases expanded": yamlfile.MAX_MIB * MIB,
    "Values read from one workflow, with aliases expanded": document.MAX_VALUES,
    "Tokens in one expression": expression_parser._MAX_TOKENS,
    "Values that one expression can have": expression_values._MAX_VALUES,
    "Characters in one of those values": expression_values._MAX_TEXT,
    "Combinations in a matrix, before `exclude`": matrix._MAX_COMBINATIONS,
    "Levels of reusable workflows": run._MAX_CALL_DEPTH,
}


def read_tasks(path):
    return task_list.read_task_list(io.BytesIO(path.read_bytes()), path.name)


def read_trace(path):
    return traces.load_traces([path])


def read_saved(path):
    return list(saved.saved_events([path]))


def test_the_page_states_the_limits_in_force():
    page = (ROOT / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| (.+) \| (\d[\d,]*) ?(\w*) \|$", page, re.M)
    assert {name: int(figure.replace(",", "")) * UNITS[unit] for name, figure, unit in rows} == IN_FORCE


@pytest.mark.parametrize(
    ("module", "limit", "lowered", "read"),
    [
        (yamlfile, "MAX_MIB", 1, yamlfile.load),
        (traces, "MAX_MIB", 1, read_trace),
        (terraform, "MAX_PLAN_MIB", 1, terraform.read_plan),
        (saved, "LARGEST_FILE_MIB", 1, read_saved),
        (importing, "MAX_MIB", 1, importing.read_prices),
    ],
)
def test_a_file_that_is_too_large(monkeypatch, tmp_path, module, limit, lowered, read):
    monkeypatch.setattr(module, limit, lowered)
    data = b" " * (MIB + 1)
    (tmp_path / "big").write_bytes(gzip.compress(data) if module is importing else data)
    with pytest.raises(InputError, match=r"big.* is over .*1 MiB"):
        read(tmp_path / "big")


@pytest.mark.parametrize("depth", [jsonfile.MAX_DEPTH, 100_000])
@pytest.mark.parametrize("read", [read_tasks, read_trace, terraform.read_plan, read_saved])
def test_json_that_is_too_deep(tmp_path, read, depth):
    (tmp_path / "deep").write_text('{"a": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(InputError, match=r"deep.*(200 levels|recursion)"):
        read(tmp_path / "deep")


def test_json_at_the_limit_is_read(tmp_path):
    text = '{"a":[],"b":' + "[" * (jsonfile.MAX_DEPTH - 1) + "]" * (jsonfile.MAX_DEPTH - 1) + "}"
    (tmp_path / "deep").write_text(text)
    assert read_tasks(tmp_path / "deep").distinct[0].payload == text


@pytest.mark.parametrize(
    ("first", "levels", "said"),
    [("[x, x]", 12, "1,000,000 values"), ("x" * 5000, 5, "16 MiB")],
    ids=["many", "long"],
)
def test_aliases_are_refused_before_they_are_expanded(monkeypatch, first, levels, said):
    monkeypatch.delattr(yamlfile, "_Builder")
    text = f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, levels))
    with pytest.raises(InputError, match=f"expands to over {said}"):
        yamlfile.parse(text, "f")


def test_yaml_with_too_many_values(monkeypatch):
    monkeypatch.setattr(yamlfile, "MAX_VALUES", 1000)
    with pytest.raises(InputError, match=r"f:1000: .*has over 1,000 values"):
        yamlfile.parse("- 1\n" * 5000, "f")


@pytest.mark.parametrize(
    ("limit", "start", "said"), [("MAX_FILE_MIB", "", "past 1 MiB"), ("MAX_ARRAY_MIB", "[", "over 1 MiB")]
)
def test_events_that_unpack_too_far_spoil_no_other_file(monkeypatch, limit, start, said):
    monkeypatch.setattr(lines, limit, 1)
    sound = {"version": 1, "kind": "notice", "at": 1.7e9, "pool": "p"}
    files = {"big": gzip.compress((start + " " * 2 * MIB).encode()), "sound": json.dumps(sound).encode()}
    reader = lines.Reader()
    assert list(reader.events((name, io.BytesIO(data)) for name, data in files.items())) == [sound]
    assert (reader.damage[-1].file, said in reader.damage[-1].reason) == ("big", True)
