"""Writes a sample of each stored format with the code that is imported, as its own writers lay it out."""

import dataclasses
import io
import json
import shutil
import tempfile
import types
import typing
import zlib
from contextlib import chdir, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from pulumi_spotwright.testing import declare
from spotwright import load_stack
from spotwright_runtime.host.context import Identity
from tests.release import internals as the
from tests.release.places import Bucket, Table, save
from tests.release.running import spotwright, spotwright_json

INPUTS = Path(__file__).with_name("inputs")
AT = 1_750_000_000.5
HOST = "i-0123456789abcdef0"


def filled(kind, **given):
    """A record with no field at its default, so that a reader cannot lose one unseen."""
    hints, fields = typing.get_type_hints(kind), dataclasses.fields(kind)
    return kind(**{each.name: _value(hints[each.name], each) for each in fields} | given)


def _value(kind, field):
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _value(inner[0], field)
    if origin is typing.Literal:
        return next(choice for choice in reversed(inner) if choice != field.default)
    if origin in (list, tuple):
        return origin([_value(inner[0], field)])
    if origin is dict:
        return {"key": _value(inner[1], field)}
    if dataclasses.is_dataclass(kind):
        return filled(kind)
    number = 1000 + zlib.crc32(field.name.encode()) % 9000
    text = f"{field.name} é"
    return {bool: field.default is not True, int: number, float: number + 0.25, str: text, typing.Any: text}[
        kind
    ]


def write_samples(root, samples):
    """`root` is the checkout that the imported code comes from."""
    with tempfile.TemporaryDirectory() as scratch:
        _tasks(samples, Path(scratch))
        _pool(samples)
        _events(samples)
        _hosts(samples)
        _runners(samples)
        _project(root, samples, Path(scratch))
        _drill(samples)


def _tasks(samples, scratch):
    store, records = Bucket(samples / "pool"), {}
    deadline = the.deadline_index.Deadline(int(AT), 3600, True)
    for state in the.record.STATES:
        key = the.record.checkpoint_prefix(state) + "2-0a1b2c3d-1"
        checkpoint = the.record.Checkpoint(key, AT, 4) if state == "running" else None
        records[state] = filled(
            the.record.Record,
            id=state,
            state=state,
            checkpoint=checkpoint,
            cancelled=False,
            deadline=deadline,
        )
        the.record.write(store, records[state], None)
    store.put(records["running"].checkpoint.key, b"\x00\xff42")

    # A store of their own keeps the counts above the same in every release.
    operated = Bucket(samples / "operated")
    the.record.write(operated, filled(the.record.Record, id="cancelled", state="dead"), None)
    operated.put(the.cancel.MARKS + "cancelled", b"")
    operated.put(the.logs.part_key("cancelled", 2, 5, 9, True), b"end\n")
    activity = filled(the.deadline_index.Activity)
    the.deadline_index.write(Bucket(samples / "indexed"), "running", deadline, activity)
    the.batches.add(Bucket(samples / "batched"), "june", ["waiting", "done"])
    Bucket(samples / "azure-controller").put("notes.json", the.encode(filled(the.AzureNotes)))

    output = scratch / "output"
    save(output / "deep/résumé.txt", "42")
    save(output / "run", "#!/bin/sh\n").chmod(0o755)
    (output / "link").symlink_to("run")
    (output / "empty").mkdir()
    the.archive.pack(output, scratch / "output.tar")
    store.put(the.record.output_key("done"), (scratch / "output.tar").read_bytes())

    bodies = {
        "inline": the.task.Envelope("waiting", '{"name":"Zürich"}').body(),
        "stored": the.task.Envelope("waiting", "x" * 100_000).body(),
        "released": the.task.Envelope("running", "text", "0a1b2c3d", 60.5, AT).body(),
        "dead-letter": the.dead_letter(records["dead"]),
    }
    for name, body in bodies.items():
        save(samples / f"queue/{name}.json", body)


def _pool(samples):
    store, roster = Bucket(samples / "pool"), the.roster
    for key, record in {
        roster.report_key(HOST): filled(roster.HostReport, host_id=HOST, state="failed"),
        roster.SCALE_REQUEST: filled(roster.ScaleRequest),
        roster.SCHEDULER_REPORT: filled(roster.SchedulerReport),
        the.SETTINGS_KEY: filled(the.ControllerSettings),
        the.CURSOR_KEY: filled(the.Cursor),
        the.schedule.SCHEDULE: filled(the.schedule.Schedule),
    }.items():
        store.put(key, the.encode(record))
    store.put(roster.cordon_key(HOST), b"no longer needed")
    store.put(the.NOTICES + HOST, b"")

    lock = the.Lock(store, AT)
    lock.save(filled(the.ControllerRecord).state, [the.events.Event("launch", AT, "tiles", HOST)], AT)

    with mock.patch.multiple(
        the.fetch, aws=lambda _: "i-00000000000000bad", store=lambda _, __, key, body: store.put(key, body)
    ):
        the.fetch.report_failure({"cloud": "aws"}, "cannot fetch the bundle")


def _events(samples):
    machine = {"host": HOST, "machine_type": "g6.xlarge", "zone": "us-east-2a", "market": "on-demand"}
    job = {"repo": "acme/app", "workflow": "ci.yml", "run": "7", "task": "build", "attempt": 2}
    recorder = the.events.Recorder(Bucket(samples / "pool"), lambda: AT, pool="tiles", **machine, **job)
    details = {
        "refusal": {"outcome": "capacity"},
        "release": {"outcome": "interrupted", "seconds": 300.5, "wasted_seconds": 20.5},
        "finish": {"outcome": "done", "seconds": 600.5},
        "end": {"outcome": "reclaimed", "seconds": 90_000.5},
    }
    for number, kind in enumerate(typing.get_args(the.events.Kind)):
        at = AT + (90_000 if kind == "end" else number * 700)
        recorder.record(kind, at=at, slots=2, detail="détail", **details.get(kind, {}))
    recorder.flush()

    with redirect_stdout(io.StringIO()) as line:
        the.metrics.publish(AT, {"Stack": "a", "Pool": "b"}, the.metrics.values_of(filled(the.Tally), 5))
    save(samples / "monitoring/cloudwatch.json", line.getvalue())

    def send(_, request):
        save(samples / "monitoring/azure.json", json.dumps(json.loads(request.body)[0]))
        return SimpleNamespace(ok=True)

    identity = Identity(HOST, "Standard_D8s_v5", "1", True, "10.0.0.4")
    host = SimpleNamespace(identity=identity, settings=SimpleNamespace(pool="steps"), slots=1, busy=1)
    the.Telemetry(host, the.TallyingRecorder(None), SimpleNamespace(send=send), "").tick("ready")


def _hosts(samples):
    settings = filled(the.HostSettings, cloud="aws", bundle_sha256="0" * 64)
    save(samples / "host/user-data", the.user_data.render(settings, "#!/bin/sh\nlogger up\n"))
    save(samples / "host/runner-settings.json", the.encode(filled(the.RunnerHostSettings)))
    the.notice.publish(the.notice.Notice("stop", AT + 120, AT), samples / "host")


def _runners(samples):
    folder = samples / "runners"
    Bucket(folder / "bucket").put(the.CI_SETTINGS_KEY, the.encode(filled(the.CiSettings)))
    save(folder / "registration.json", the.encode(filled(the.Registration)))
    save(folder / "label.txt", the.label.for_workflow("builds", "cuda"))
    for kind in (the.JobSeen, the.RunEnded, the.MachineSeen):
        body = the.ci_envelope.pack(filled(kind))
        save(folder / f"queue/{json.loads(body)['kind']}.json", body)

    ledger = the.CiLedger(Table(folder / "table"), print, lambda: AT)
    run = filled(the.RunRecord, repo="acme/app", run_id=7, attempt=1)
    many_jobs = dict.fromkeys(map(str, range(200)), run.jobs["key"])  # A row this large is compressed.
    ledger.save(run)
    ledger.save(dataclasses.replace(run, attempt=2, jobs=many_jobs))
    ledger.retire(dataclasses.replace(run, attempt=3))
    ledger.save(filled(the.HostRecord, token="token"))
    ledger.save(filled(the.Shared))
    ledger.write("control", "repos", filled(the.RepoList))
    ledger.write("reruns", "acme/app#7", filled(the.Reruns))
    ledger.write("control", "heartbeat", filled(the.Heartbeat))
    ledger.write("console", "i-1", filled(the.KeptConsole))
    ledger.write("ended", "i-1", filled(the.EndedByHand))
    ledger.defer("key", filled(the.Deferred))
    ledger.close()

    dynamodb = mock.Mock()
    the.DynamoTable(dynamodb, "table").put("host", "token", b"row", AT)
    item = dynamodb.put_item.call_args.kwargs["Item"]
    save(folder / "dynamodb-item.json", json.dumps(item, default=bytes.decode))


def _project(root, samples, scratch):
    """Users' own files. Beside each is what this code took it to mean."""
    stacks, reports = samples / "stacks", samples / "reports"
    shipped = [*root.glob("stacks/*.yaml"), *root.glob("examples/stacks/*.yaml"), *INPUTS.glob("*.yaml")]
    for path in shipped:
        save(stacks / path.name, path.read_bytes())
    for cloud in ("aws", "azure"):
        spotwright("init", scratch / cloud, "--cloud", cloud, "--source", "https://example.com/s.whl")
        for path in (scratch / cloud).glob("stacks/*.yaml"):
            save(stacks / path.name.replace("Pulumi.", f"Pulumi.init-{cloud}-"), path.read_bytes())
    options = stacks / "Pulumi.options.yaml"
    spotwright_json("prices", "import", INPUTS / "prices.csv", "--stack", options, "--date", "2025-06-01")
    meanings = {path.name: as_written(path) for path in sorted(stacks.glob("Pulumi.*.yaml"))}
    save(stacks / "values.json", json.dumps(meanings))
    with chdir(scratch):  # Outside any project, whose name would be in the outputs.
        copy = shutil.copy(options, scratch)
        save(samples / "outputs.json", json.dumps(declare(copy).outputs, sort_keys=True))

    listed = save(samples / "task-list/tasks.jsonl", (INPUTS / "tasks.jsonl").read_bytes())
    save(listed.with_name("ids.json"), json.dumps(task_ids(listed)))
    history = save(reports / "github-history.json", (INPUTS / "github-history.json").read_bytes())
    spotwright_json("report", "--github-saved", history, "--export", reports / "github-events.jsonl")
    spotwright_json("report", samples / "pool/events", "--export", reports / "exported.jsonl.gz")


def _drill(samples):
    """A real drill needs the engine, so the command prints a story that is handed to it."""
    timeline = the.Timeline("A story", clock=lambda: AT)
    timeline.say("host", "starts")
    timeline.check("no work lost", True, "1 of 1")
    with mock.patch.multiple(
        the.drill_command,
        Sandbox=mock.MagicMock(),
        signal=mock.Mock(),
        _drill_for=lambda *_: lambda _: timeline,
    ):
        printed = spotwright_json("sandbox", "drill", "--story", "pool")
    save(samples / "reports/drill.json", json.dumps(printed))


def as_written(stack_file):
    return load_stack(stack_file).config.model_dump(
        mode="json", by_alias=True, exclude_unset=True, warnings=False
    )


def task_ids(task_list):
    return spotwright_json("tasks", "submit", "any", "any", task_list, "--dry-run")["tasks"]
