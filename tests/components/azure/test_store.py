"""What a pool's store keeps, and for how long."""

import hashlib
from pathlib import Path

import pytest

from pulumi_spotwright.azure import Runtime, ScaleSet, ScaleSetArgs, Store, StoreArgs
from pulumi_spotwright.testing import declare_program
from spotwright.config.pools import Work
from spotwright_sandbox.plugins.azure import served, storage_rules
from spotwright_sandbox.plugins.azure.models import model_problems
from spotwright_sandbox.plugins.azure.record import Request
from tests.components.azure.support import (
    ACCOUNT,
    BLOB,
    CONTAINER,
    GROUP,
    LIFECYCLE,
    WORK,
    declare_pool,
    declare_with,
    spec,
)

SERVICE = {"image": "example.com/engine@sha256:" + "4" * 64}


def retained(declared):
    return [each for each in declared if each.options.retain_on_delete]


@pytest.mark.parametrize(
    ("keep", "results"),
    [
        ({}, {"store/logs/": 30}),
        ({"keep_days": 9}, {"store/tasks/": 9, "store/outputs/": 9, "store/logs/": 9}),
    ],
)
def test_results_expire_only_if_asked_and_code_never(keep, results):
    declared = declare_pool(work=WORK | keep)
    policy = declared.one(LIFECYCLE).inputs["policy"]
    days = {
        prefix: rule["definition"]["actions"]["baseBlob"]["delete"]["daysAfterModificationGreaterThan"]
        for rule in policy["rules"]
        for prefix in rule["definition"]["filters"]["prefixMatch"]
    }
    assert declared.one(CONTAINER).inputs["containerName"] == "store"
    assert days == {
        "store/checkpoints/": 30,
        "store/events/": 400,
        "store/hosts/": 7,
        "store/deadlines/": 30,
        **results,
    }
    assert model_problems(served.RESOURCES[LIFECYCLE], {"policy": policy}) == []
    assert storage_rules.lifecycle_problems({"policy": policy}) == []


def test_results_are_retained_along_with_all_that_holds_them():
    declared = declare_with({}, work=WORK)
    kept = retained(declared)
    assert sorted(each.type for each in kept) == sorted([GROUP, ACCOUNT, CONTAINER, LIFECYCLE])
    assert all(each.id.startswith(declared.one(GROUP, "pool-store").id) for each in kept)

    disposable = declare_with({"keep_results": False}, work=WORK)
    assert retained(disposable) == []
    assert disposable.one(CONTAINER).id == declared.one(CONTAINER).id


def test_a_service_leaves_nothing_and_a_plain_pool_has_no_store():
    declared = declare_pool(service=SERVICE)
    assert declared.one(CONTAINER).id.startswith(declared.one(GROUP).id + "/")
    assert retained(declared) == []
    assert not declare_pool().of_type(ACCOUNT)


def test_the_bundle_is_named_by_its_hash_in_an_account_that_the_provider_can_open():
    declared = declare_pool(service=SERVICE)
    blob, account = declared.one(BLOB, "pool"), declared.one(ACCOUNT)
    digest = hashlib.sha256(Path(blob.inputs["source"]["path"]).read_bytes()).hexdigest()
    assert blob.inputs["blobName"] == f"bundles/{digest}.zip"

    def problems(**changes):
        held = Request("PUT", account.id, ACCOUNT, account.inputs | changes)
        return storage_rules.blob_problems(blob.id, {account.id: held})

    assert problems() == []
    assert "KeyBasedAuthenticationNotPermitted" in problems(allowSharedKeyAccess=False)[0]


def test_a_store_that_holds_another_dutys_bundle_is_refused():
    def program():
        runtime = Runtime(store=Store("p", StoreArgs(location="eastus2", work=Work.model_validate(WORK))))
        ScaleSet("p", ScaleSetArgs(spec=spec(service=SERVICE), location="eastus2", runtime=runtime))

    with pytest.raises(Exception, match="give `StoreArgs` the same `work`"):
        declare_program(program)
