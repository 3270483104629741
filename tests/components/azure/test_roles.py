"""Every call that a host makes on Azure, held against the roles that its pool declares."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from spotwright_runtime.cloud.connect import Cloud
from spotwright_runtime.host import azure_monitor
from spotwright_runtime.host.__main__ import assemble
from spotwright_runtime.host.context import Identity
from spotwright_runtime.host.process import ENGINE_VARIABLE
from spotwright_runtime.host.supervisor import supervise
from spotwright_runtime.protocol.health import Tally
from spotwright_runtime.protocol.notice import Notice, publish
from spotwright_runtime.protocol.schedule import SCHEDULE
from spotwright_runtime.tasks.client import submit
from spotwright_runtime.tasks.task import new_deadline, new_task
from spotwright_runtime.worker import duty
from tests.components.azure.data_plane import DataPlane, Need
from tests.components.azure.data_roles import allows
from tests.components.azure.support import (
    COLLECTION_RULE,
    OWN_GROUP,
    SCALE_SET,
    declare_monitored,
    declare_pool,
    hosts_roles,
    settings_of,
)
from tests.runtime.host.support import events
from tests.support.waiting import wait_for

PROVIDERS = f"{OWN_GROUP}/providers/Microsoft."
SECRETS = f"{PROVIDERS}KeyVault/vaults/team/secrets"
DATA = "storageAccounts/data/blobServices/default/containers"
ACCESS = {
    "secrets": {"TOKEN": f"{SECRETS}/token"},
    "registries": {
        "team.azurecr.io": {"id": f"{PROVIDERS}ContainerRegistry/registries/team"},
        "ghcr.io": f"{SECRETS}/login",
    },
}
SERVICE = {"image": "team.azurecr.io/engine@sha256:" + "4" * 64, "command": ["sleep", "600"]}
TASK = """
case $(cat "$SPOTWRIGHT_PAYLOAD") in
  fails) echo why; exit 1 ;;
  waits) if [ ! -e "$SPOTWRIGHT_CHECKPOINT" ]; then
    touch "$STARTED"
    until [ -e "$SPOTWRIGHT_CHECKPOINT_REQUEST" ]; do sleep 0.05; done
    echo saved > state && mv state "$SPOTWRIGHT_CHECKPOINT" && sleep 600
  fi ;;
esac
echo done > "$SPOTWRIGHT_OUTPUT/result"
"""
WORK = {"command": ["sh", "-c", TASK], "max_attempts": 1}


def refused(declared, needs):
    return {need for need in needs if not any(allows(role, need) for role in hosts_roles(declared))}


def unused(declared, needs):
    return [role.name for role in hosts_roles(declared) if not any(allows(role, need) for need in needs)]


@pytest.fixture
def plane(monkeypatch):
    monkeypatch.setenv(ENGINE_VARIABLE, "none")
    monkeypatch.setattr(azure_monitor, "LAST_ROW_PATIENCE_SECONDS", 120)
    monkeypatch.setattr(duty, "POLL_SECONDS", 0.1)
    with DataPlane() as plane:
        plane.cloud = Cloud("azure", "eastus2", credentials=lambda resource: "token", transport=plane)
        monkeypatch.setattr(duty, "Cloud", lambda *_: plane.cloud)
        yield plane
    assert plane.unknown == []


@contextmanager
def running(plane, settings, folder, notice_seconds=120):
    """The real supervisor and duty, until a notice ends them."""
    folder.mkdir()
    store = plane.cloud.store(settings.store_url)
    identity = Identity(folder.name, "Standard_D8s_v5", "1", True, "127.0.0.1")
    host, watch = assemble(settings, plane.cloud, identity, folder, folder / "scratch")
    # With no container engine the supervisor skips these, and a fetcher has run before it.
    for registry in settings.registries:
        plane.cloud.registry_login(registry.host, registry.secret)
    store.get(f"bundles/{settings.bundle_sha256}.zip")
    with ThreadPoolExecutor(1) as threads:
        status = threads.submit(supervise, host, plane.cloud, watch)
        try:
            yield host
        finally:
            publish(Notice("terminate", time.time() + notice_seconds, time.time()), folder)
        assert status.result() == 0


def monitored(plane, **changes):
    declared = declare_monitored(**changes)
    settings = settings_of(declared.one(SCALE_SET, "pool-spot-x64").inputs)
    immutable_id = settings.telemetry_url.split("/")[4]
    plane.rules[immutable_id] = declared.one(COLLECTION_RULE).id.rpartition("/")[2]
    return declared, settings


def test_a_worker_needs_every_role_and_no_more(plane, tmp_path):
    started = tmp_path / "started"
    declared, settings = monitored(plane, work=WORK, access=ACCESS | {"env": {"STARTED": str(started)}})
    store, queue = plane.stores[settings.store_url], plane.queues[settings.work.queue_url]
    urgent = new_deadline(time.time() + 60, 60, True)
    submit(store, queue, [new_task("works"), new_task("fails"), new_task("waits", deadline=urgent)])
    with running(plane, settings, tmp_path / "first"):
        wait_for(started.exists)
    with running(plane, settings, tmp_path / "second"):
        wait_for(lambda: not queue.bodies)
    own = plane.cloud.queue(settings.work.queue_url)
    own.send(["a copy"])
    assert own.depth().waiting == 1

    written = {need.path.partition("/")[0] for need in plane.needs if need.action == "blobs/write"}
    assert written == {"tasks", "checkpoints", "outputs", "logs", "events", "hosts", "deadlines"}
    assert {"messages/write", "blobs/delete"} <= {need.action for need in plane.needs}
    assert refused(declared, plane.needs) == set()
    assert unused(declared, plane.needs) == []

    (container,) = {need.resource for need in plane.needs if need.action == "blobs/write"}
    (poison,) = {need.resource for need in plane.needs if need.resource.endswith("poison")}
    forbidden = {
        Need("blobs/write", container, f"bundles/{settings.bundle_sha256}.zip"),
        Need("blobs/delete", container, f"bundles/{settings.bundle_sha256}.zip"),
        Need("blobs/write", container, "control/cordons/first"),
        Need("blobs/write", container, SCHEDULE),
        Need("messages/process/action", poison),
        Need("secrets/getSecret/action", "vaults/team/secrets/another"),
    }
    assert refused(declared, forbidden) == forbidden

    # Azure Monitor and a report on the events count the same.
    tally = Tally()
    for event in events(store):
        tally.add(event)
    assert (tally.started, tally.completed, tally.interruptions, tally.dead) == (4, 2, 1, 1)
    for name in ("started", "ended", "completed", "interruptions", "dead"):
        assert sum(row[name.title()] for _, row in plane.rows) == getattr(tally, name)
    streams = declared.one(COLLECTION_RULE).inputs["streamDeclarations"]
    for stream, row in plane.rows:
        assert set(row) <= {column["name"] for column in streams[stream]["columns"]}


def test_work_goes_on_while_azure_monitor_refuses_and_the_rows_follow(plane, tmp_path):
    _, settings = monitored(plane, work=WORK)
    store, queue = plane.stores[settings.store_url], plane.queues[settings.work.queue_url]
    plane.ingestion_status = 403
    submit(store, queue, [new_task("works")])
    with running(plane, settings, tmp_path / "host"):
        wait_for(lambda: not queue.bodies and any(need.action == "Telemetry/Write" for need in plane.needs))
        assert plane.rows == []
        plane.ingestion_status = 204
    rows = [row for _, row in plane.rows]
    assert rows[0]["State"] in ("starting", "ready")
    assert (rows[-1]["State"], sum(row["Completed"] for row in rows)) == ("drained", 1)


def test_a_service_needs_every_role_and_no_more(plane, tmp_path):
    declared = declare_pool(service=SERVICE, access=ACCESS)
    settings = settings_of(declared.one(SCALE_SET).inputs)
    with running(plane, settings, tmp_path / "host", notice_seconds=1) as host:
        wait_for(lambda: host.env)
    assert refused(declared, plane.needs) == set()
    assert unused(declared, plane.needs) == []
    (container,) = {need.resource for need in plane.needs if need.action == "blobs/write"}
    assert refused(declared, {Need("blobs/write", container, "outputs/a")})


def test_access_grants_each_thing_once():
    inputs, results = (f"{PROVIDERS}Storage/{DATA}/{name}" for name in ("inputs", "results"))
    secrets = dict.fromkeys("AB", f"{SECRETS}/token")
    access = {"read": [inputs, inputs, results], "write": results, "secrets": secrets}
    declared = declare_pool(service=SERVICE, access=access)
    needs = {
        Need(f"blobs/{a}", f"{DATA}/{name}") for a in ("read", "write") for name in ("inputs", "results")
    }
    assert refused(declared, needs) == {Need("blobs/write", f"{DATA}/inputs")}
    assert sorted(role.name.split(".")[1] for role in hosts_roles(declared)) == [
        "read",
        "secret",
        "store",
        "write",
    ]
