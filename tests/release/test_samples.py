"""What a release stored opens whole with today's readers.

Left out are the files that one host writes and reads with one bundle, such as the orders to Dask and the
watchdog's allowance, and the sandbox's own folder. The upgrade test covers Pulumi's state.
"""

import dataclasses
import gzip
import json
import os
import re
import shutil
import tarfile
import zlib
from fnmatch import fnmatchcase
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

from spotwright_runtime.tasks import client
from tests.paths import ROOT
from tests.release import internals as the
from tests.release import writers
from tests.release.places import Bucket, Table, files_in
from tests.release.record import RECORDED, RELEASES
from tests.release.replies import key_paths
from tests.release.running import spotwright_json
from tests.release.surface import sources

READERS = {}
"""By a pattern of samples. Each takes the folder of samples and one sample, and returns what it opened."""

FOR_OPERATORS = ("runners/table/control/heartbeat", "runners/table/console/*", "runners/table/ended/*")
NOT_YET_STORED = {
    "8f7e82b": {
        "runners/table/deferred/*",
        *FOR_OPERATORS,
        "operated/*",
        "pool/control/schedule.json",
        "batched/*",
        "azure-controller/*",
        "indexed/*",
    }
}
"""By release: the patterns of the formats that came after it."""


def reads(*patterns):
    def register(reader):
        READERS.update(dict.fromkeys(patterns, reader))
        return reader

    return register


def lost(stored, opened, path=""):
    """The stored values that did not arrive. A reader may add others."""
    if dataclasses.is_dataclass(opened):
        opened = vars(opened)
    if isinstance(stored, dict) and isinstance(opened, dict):
        for key, value in stored.items():
            yield from lost(value, opened.get(key, "nothing"), f"{path}.{key}")
    elif isinstance(stored, list) and isinstance(opened, list | tuple) and len(stored) == len(opened):
        for value, item in zip(stored, opened, strict=True):
            yield from lost(value, item, f"{path}[]")
    elif stored != opened:
        yield f"{path}: stored {stored!r:.200}, opened {opened!r:.200}"


def whole(stored, opened, but=("version",)):
    fields = json.loads(stored) if isinstance(stored, bytes | str) else stored
    assert not list(lost({key: value for key, value in fields.items() if key not in but}, opened))
    return opened


@reads("pool/tasks/*")
def task_record(samples, path):
    store = Bucket(samples / "pool")
    counted = {status: count for status, count in client.summary(store).counts.items() if count}
    assert counted == {"waiting": 1, "running": 1, "done": 1, "dead": 1}
    return whole(path.read_bytes(), client.find(store, path.stem))


@reads("operated/*")
def cancelled_task(samples, path):
    store = Bucket(samples / "operated")
    [entry], [part] = store.entries(the.record.RECORDS), the.logs.read(store, "cancelled", 2)
    assert the.record.state_of_size(entry.size) == "cancelled" and the.cancel.is_void(store, "cancelled", 0)
    assert part.last and part.data.endswith(b"5 bytes of output are left out here]\nend\n")
    return whole(store.get(entry.key).data, client.find(store, "cancelled"))


@reads("azure-controller/*")
def azure_notes(samples, path):
    return whole(path.read_bytes(), the.decode(the.AzureNotes, path.read_bytes()))


@reads("batched/*")
def batch(samples, path):
    assert the.batches.members(Bucket(samples / "batched"), "june") == ["done", "waiting"]
    return whole(path.read_bytes(), the.decode(the.batches.Members, path.read_bytes()))


@reads("indexed/*")
def indexed_deadline(samples, path):
    store = Bucket(samples / "indexed")
    [found] = the.deadline_index.listed(store)
    assert (found.id, found.deadline.length_seconds, found.deadline.checkpoints) == ("running", 3600, True)
    return whole(path.read_bytes(), the.deadline_index.read(store, found.id, found.deadline))


@reads("pool/checkpoints/*")
def checkpoint(samples, path):
    store, workspace = Bucket(samples / "pool"), the.Workspace(samples.with_name("attempt"))
    claim = SimpleNamespace(record=client.find(store, path.parent.name))
    workspace.create(claim.record.payload)
    the.Checkpoints(SimpleNamespace(store=store, recorder=None), claim, workspace).restore()
    assert workspace.checkpoint.read_bytes() == path.read_bytes()


@reads("pool/outputs/*")
def output(samples, path):
    def contents(folder):
        return {
            each.relative_to(folder): (
                each.is_symlink(),
                each.is_file() and (each.read_bytes(), os.access(each, os.X_OK)),
            )
            for each in folder.rglob("*")
        }

    fetched, expected = samples.with_name("fetched"), samples.with_name("expected")
    assert client.fetch_output(Bucket(samples / "pool"), path.stem, fetched)
    with tarfile.open(path) as packed:
        packed.extractall(expected, filter="data")
    assert contents(fetched) == contents(expected) != {}


@reads("queue/inline.json", "queue/stored.json", "queue/released.json", "queue/dead-letter.json")
def message(samples, path):
    for_people = ("reason", "log_tail", "failed", "interrupted", "lost")
    opened = the.task.read_message(path.read_text(), "message-1")
    assert opened.payload == json.loads(path.read_text()).get("payload")
    return whole(path.read_text(), opened, but=("spotwright", *for_people))


@reads("pool/hosts/*", "pool/dask/scheduler.json", "pool/control/scale.json", "pool/control/schedule.json")
@reads("pool/control/settings.json", "pool/control/metrics.json", "runners/bucket/control/runners.json")
def record_in_a_bucket(samples, path):
    kinds = {
        f"pool/{the.roster.report_key(path.stem)}": the.roster.HostReport,
        f"pool/{the.roster.SCHEDULER_REPORT}": the.roster.SchedulerReport,
        f"pool/{the.roster.SCALE_REQUEST}": the.roster.ScaleRequest,
        f"pool/{the.SETTINGS_KEY}": the.ControllerSettings,
        f"pool/{the.CURSOR_KEY}": the.Cursor,
        f"pool/{the.schedule.SCHEDULE}": the.schedule.Schedule,
        f"runners/bucket/{the.CI_SETTINGS_KEY}": the.CiSettings,
    }
    kind = kinds[path.relative_to(samples).as_posix()]
    return whole(path.read_bytes(), the.decode(kind, path.read_bytes()))


@reads("pool/control/cordons/*", "pool/control/notices/*")
def mark(samples, path):
    assert path.relative_to(samples / "pool").as_posix() in (
        the.roster.cordon_key(path.name),
        the.NOTICES + path.name,
    )


@reads("pool/control/state.json")
def controller_state(samples, path):
    stored, store = json.loads(path.read_bytes()), Bucket(samples / "pool")
    with pytest.raises(Exception, match="holds the lock"):
        the.Lock(store, stored["locked_until"] - 1)
    return whole(stored, the.Lock(store, stored["locked_until"]).record, but=("version", "locked_until"))


@reads("pool/events/*", "reports/exported.jsonl.gz", "reports/github-events.jsonl")
def events(samples, path):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    with path.open("rb") as stream:
        opened = list(the.EventReader().events([(path.name, stream)]))
    for line, event in zip(data.splitlines(), opened, strict=True):
        whole(line, event, but=("version", "attempt"))  # No report has ever used the attempt's number.
    tally = the.Tally()
    the.count_events(tally, path.name, data)
    assert (tally.started, tally.completed) == (1, 1)
    return [the.decode(the.events.Event, line) for line in data.splitlines()][-1]


@reads("reports/github-history.json")
def saved_history(samples, path):
    again = samples.with_name("again.jsonl")
    spotwright_json("report", "--github-saved", path, "--export", again)
    before = path.with_name("github-events.jsonl").read_text().splitlines()
    for line, event in zip(before, again.read_text().splitlines(), strict=True):
        whole(line, json.loads(event))


@reads("host/user-data")
def host_settings(samples, path):
    stored = re.search(rb"settings\.json\n +content: \|\n(.+)", path.read_bytes())[1]
    return whole(stored, the.user_data.settings_in(path.read_bytes()))


@reads("host/runner-settings.json")
def runner_host_settings(samples, path):
    return whole(path.read_bytes(), the.decode(the.RunnerHostSettings, path.read_bytes()))


@reads("host/notice.json")
def notice(samples, path):
    return whole(path.read_bytes(), the.notice.published(path.parent))


@reads("runners/registration.json")
def registration(samples, path):
    ssm = SimpleNamespace(json_call=lambda *_: {"Parameter": {"Value": path.read_text()}})
    return whole(path.read_text(), the.Link(ssm, "/runners", writers.HOST).read())


@reads("runners/label.txt")
def label(samples, path):
    text = path.read_text().replace("${{ github.run_id }}", "7").replace("${{ github.run_attempt }}", "2")
    whole({"stack": "builds", "run_id": 7, "attempt": 2, "runner": "cuda"}, the.label.parse(text))


@reads("runners/queue/job.json", "runners/queue/run.json", "runners/queue/machine.json")
def ci_message(samples, path):
    return whole(path.read_text(), the.ci_envelope.unpack(path.read_text()), but=("version", "kind"))


@reads(*(f"runners/table/{kind}/*" for kind in ("run", "host", "shared", "reruns", "done")))
@reads("runners/table/control/repos", "runners/table/control/closed")
def ci_row(samples, path):
    kind, key, data = path.parent.name, unquote(path.name), path.read_bytes()
    rows = the.CiLedger(Table(samples / "runners/table"), print, lambda: writers.AT)
    rows.load()
    if kind == "done" or key == "closed":
        assert rows.is_retired(key) if kind == "done" else rows.is_closed()
        return None
    if kind in ("control", "reruns"):
        opened = rows.read(kind, key, the.RepoList if kind == "control" else the.Reruns)
    else:
        opened = {"run": rows.runs, "host": rows.hosts, "shared": {"all": rows.shared}}[kind][key]
        assert getattr(opened, "key", "all") == key
    return whole(data if data.startswith(b"{") else zlib.decompress(data), opened)


@reads(*FOR_OPERATORS)
def ci_operator_row(samples, path):
    kind = path.parent.name
    shape = {"control": the.Heartbeat, "console": the.KeptConsole, "ended": the.EndedByHand}[kind]
    rows = the.CiLedger(Table(samples / "runners/table"), print, lambda: writers.AT)
    return whole(path.read_bytes(), rows.read(kind, path.name, shape))


@reads("runners/table/deferred/*")
def ci_deferred(samples, path):
    rows = the.CiLedger(Table(samples / "runners/table"), print, lambda: writers.AT)
    return whole(path.read_bytes(), rows.deferred()[path.name])


@reads("runners/dynamodb-item.json")
def dynamodb_item(samples, path):
    def encoded(fields):
        return {"B": fields["B"].encode()} if "B" in fields else fields

    item = json.loads(path.read_text(), object_hook=encoded)

    def get_item(Key, **_):
        return {"Item": item} if Key.items() <= item.items() else {}

    assert the.DynamoTable(SimpleNamespace(get_item=get_item), "table").get("host", "token") == b"row"


@reads("stacks/Pulumi.*.yaml", "stacks/repos.prod.yaml")
def stack_file(samples, path):
    path = path.with_name(path.name.replace("repos.", "Pulumi."))
    whole(json.loads(path.with_name("values.json").read_text())[path.name], writers.as_written(path), but=())


@reads("stacks/spotwright-prices.json")
def price_book(samples, path):
    sheets = [vars(sheet) | {"date": str(sheet.date)} for sheet in the.find_book(path.parent).sheets]
    whole(path.read_bytes(), {"sheets": sheets})


@reads("task-list/tasks.jsonl")
def task_list(samples, path):
    """With other ids, a list that is submitted again would run twice."""
    assert not list(lost(json.loads(path.with_name("ids.json").read_text()), writers.task_ids(path)))


FOR_USERS = ["host/status.json", "host/drain", "queue/dead-letter.json", "monitoring/azure.json"]
FOR_USERS += ["monitoring/cloudwatch.json", "reports/drill.json"]
"""Users' own programs read these."""

# The commands in replies.py run on outputs.json. The others are what readers above compare with.
READ_ELSEWHERE = {*FOR_USERS, "outputs.json", "stacks/values.json", "task-list/ids.json"}


def readers_of(name):
    return [reader for pattern, reader in READERS.items() if fnmatchcase(name, pattern)]


def samples_of(commit):
    return RECORDED / commit / "samples"


@pytest.fixture(scope="module")
def todays_samples(tmp_path_factory):
    samples = tmp_path_factory.mktemp("today") / "samples"
    writers.write_samples(ROOT, samples)
    return samples


@pytest.mark.parametrize(
    ("commit", "name"),
    [(commit, name) for commit in RELEASES for name in files_in(samples_of(commit)) if readers_of(name)],
)
def test_a_sample_opens_whole(commit, name, tmp_path):
    samples, folder = tmp_path / "samples", name.partition("/")[0]
    shutil.copytree(samples_of(commit) / folder, samples / folder)  # A reader may write.
    for reader in readers_of(name):
        reader(samples, samples / name)


@pytest.mark.parametrize("name", FOR_USERS)
@pytest.mark.parametrize("commit", RELEASES)
def test_what_users_read_keeps_its_keys(commit, name, todays_samples):
    before, now = ((folder / name).read_text() or "{}" for folder in (samples_of(commit), todays_samples))
    assert set(key_paths(json.loads(before))) <= set(key_paths(json.loads(now)))


@pytest.mark.parametrize("commit", RELEASES)
def test_each_sample_has_a_reader_and_each_reader_a_sample(commit):
    names = files_in(samples_of(commit))
    assert {name for name in names if not readers_of(name)} <= READ_ELSEWHERE <= set(names)
    unused = {pattern for pattern in READERS if not any(fnmatchcase(name, pattern) for name in names)}
    assert unused == NOT_YET_STORED.get(commit, set())


def test_the_next_release_will_have_a_sample_of_each_record(todays_samples):
    """A record counts as stored if the code hands its class to a function that decodes, reads or loads."""
    code = "\n".join(sources().values())
    records = set(re.findall(r"^@dataclass.*\nclass (\w+)", code, re.M))
    handed = re.findall(r"(?:decode|read|load)\((?:[^()\n]*, )?(?:\w+\.)?([A-Z]\w+)[,)]", code)
    opened = {
        type(reader(todays_samples, todays_samples / name)).__name__
        for name in files_in(todays_samples)
        for reader in readers_of(name)
    }
    assert records & set(handed), "The search for stored records finds none any more."
    assert records & set(handed) <= opened, "Add it to writers.py, and its reader and NOT_YET_STORED here."
