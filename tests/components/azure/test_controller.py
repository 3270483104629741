"""The job that controls a stack's pools: its schedule, its rights, and what it is told."""

import json
import re

import pulumi
import pytest

from pulumi_spotwright.azure import Controller, ControllerArgs, Identity, Network, NetworkArgs, Pool, PoolArgs
from pulumi_spotwright.azure import _roles as roles
from pulumi_spotwright.azure._names import container_app_name
from pulumi_spotwright.testing import declare_program
from spotwright.delivery.bundles import azure_controller_bundle
from spotwright.errors import ConfigError
from spotwright_runtime.controller import azure_actions, azure_fixed_pools
from spotwright_runtime.controller.settings import SETTINGS_KEY, ControllerSettings
from spotwright_runtime.protocol.formats import decode
from spotwright_sandbox.plugins.azure import job_rules
from spotwright_sandbox.plugins.azure.served import ENVIRONMENT, JOB, RESOURCES, ROLE_DEFINITION
from tests.components.azure.support import (
    AUTOSCALE,
    BLOB,
    CONTAINER,
    GROUP,
    IDENTITY,
    OWN_GROUP,
    QUEUE,
    ROLE,
    SCALE_SET,
    SUBNET,
    WORK,
    declare_pool,
    declare_with,
    spec,
)

SERVICE = {"image": "example.com/engine@sha256:" + "4" * 64}
IMAGE = f"{OWN_GROUP}/providers/Microsoft.Compute/galleries/g/images/i"


def variables(declared):
    (container,) = declared.one(JOB).inputs["template"]["containers"]
    return {each["name"]: each["value"] for each in container["env"]}


def settings(declared):
    blob = declared.one(BLOB, "pool-settings").inputs
    assert blob["blobName"] == SETTINGS_KEY
    return decode(ControllerSettings, blob["source"]["text"])


def grants(declared):
    return sorted(
        (each.inputs["roleDefinitionId"].rpartition("/")[2], each.inputs["scope"])
        for each in declared.of_type(ROLE)
        if "-controller." in each.name
    )


def share(azure=None, **pools):
    def program():
        network = Network("net", NetworkArgs(spec=azure or {}))
        made = [
            Pool(
                name, PoolArgs(network=network, own_controller=False, **(keys() if callable(keys) else keys))
            )
            for name, keys in pools.items()
        ]
        Controller("shared", ControllerArgs(pools=made))

    return declare_program(program)


def test_a_lone_pool_gets_a_job_that_runs_the_stored_bundle_each_minute():
    declared, bundle = declare_pool(work=WORK), azure_controller_bundle()
    job, env = declared.one(JOB).inputs, variables(declared)
    store_url = json.loads(env["SPOTWRIGHT_STORE_URLS"])["pool"]
    assert job["configuration"]["scheduleTriggerConfig"]["cronExpression"] == "* * * * *"
    assert (
        env["SPOTWRIGHT_BUNDLE_URL"]
        == f"{store_url}/{declared.one(BLOB, 'pool-controller').inputs['blobName']}"
    )
    assert env["SPOTWRIGHT_BUNDLE_SHA256"] == bundle.sha256
    assert job["identity"]["userAssignedIdentities"] == [declared.one(IDENTITY, "pool-controller").id]
    (container,) = job["template"]["containers"]
    assert "@sha256:" in container["image"]
    assert "$(" not in "".join(container["args"])  # Container Apps would take it for a variable.
    assert job_rules.problems(job) == []


def test_only_the_controller_sizes_a_managed_pool():
    declared = declare_pool(work=WORK)
    assert not declared.of_type(AUTOSCALE)
    for each in declared.of_type(SCALE_SET):
        assert each.options.ignore_changes == ("sku.capacity",)
        assert "spotRestorePolicy" not in each.inputs


def test_the_settings_come_after_the_sets_and_the_job_after_all_that_it_needs():
    declared = declare_pool(work=WORK)
    told = settings(declared)
    assert [each.id for each in told.scale_sets] == [
        declared.one(SCALE_SET, f"pool-{key}-x64").id for key in ("spot", "regular")
    ]
    assert (told.purchase, told.max_slots, told.queue_url[-6:]) == ("spot-with-fallback", 6, "/tasks")
    needed = [each for each in declared if each.type in (ROLE, BLOB) and each.name.startswith("pool-")]
    assert needed and {each.urn for each in needed} <= set(declared.one(JOB).options.depends_on)


@pytest.mark.full
@pytest.mark.parametrize(
    ("change", "rolls"),
    [
        ({"work": {"command": ["other"]}}, True),
        ({"image": "Canonical:ubuntu-24_04-lts:server:24.4.1"}, True),
        ({"disk_gib": 100}, True),
        ({"size": {"max": 9, "on_demand_base": 2}}, False),
        ({"purchase": "on-demand"}, False),
        ({"machines": {"types": ["Standard_D8s_v5", "Standard_E8s_v5"]}}, False),
    ],
)
def test_a_version_changes_with_what_a_machine_is_made_from(change, rolls):
    old, new = (
        {each.id: each.version for each in settings(declare_pool(**keys)).scale_sets}
        for keys in ({"work": WORK}, {"work": WORK} | change)
    )
    assert old.keys() == new.keys()
    assert [old[each] != new[each] for each in old] == [rolls, rolls]


def test_its_rights_are_one_narrow_role_on_the_group_and_what_the_pool_names():
    declared = declare_pool(work=WORK)
    role, group = declared.one(ROLE_DEFINITION).inputs, declared.one(GROUP, "pool").id
    assert role["permissions"] == [{"actions": sorted((*azure_actions.CALLS, *azure_actions.FOR_MACHINES))}]
    assert role["assignableScopes"] == [group]
    assert grants(declared) == sorted(
        [
            (role["roleDefinitionId"], group),
            (roles.VIRTUAL_MACHINE_CONTRIBUTOR, declared.one(SUBNET).id),
            (roles.MANAGED_IDENTITY_OPERATOR, declared.one(IDENTITY, "pool").id),
            (roles.QUEUE_DATA_READER, declared.one(QUEUE, "pool-tasks").id),
            (roles.BLOB_DATA_CONTRIBUTOR, declared.one(CONTAINER).id),
        ]
    )


def test_hosts_write_nothing_that_the_controller_trusts_and_it_writes_no_code_or_result():
    declared = declare_pool(work=WORK)
    hosts, job = (
        declared.one(ROLE, name).inputs["condition"] for name in ("pool.store", "pool-controller.store.pool")
    )
    assert "'control/" not in hosts and "'bundles/" not in hosts
    assert job == roles.writes_only_under(["control/", "deadlines/", "events/", "hosts/"])


def test_your_own_image_environment_and_the_built_in_role():
    environment = f"{OWN_GROUP}/providers/Microsoft.App/managedEnvironments/ours"
    azure = {
        "controller_image": "example.com/python:3.13",
        "controller_role": "built-in",
        "controller_environment_id": environment,
    }
    declared = declare_with(azure, work=WORK)
    job = declared.one(JOB).inputs
    assert (job["environmentId"], job["template"]["containers"][0]["image"]) == (
        environment,
        azure["controller_image"],
    )
    assert not declared.of_type(ENVIRONMENT) and not declared.of_type(ROLE_DEFINITION)
    assert (roles.VIRTUAL_MACHINE_CONTRIBUTOR, declared.one(GROUP, "net").id) in grants(declared)


@pytest.mark.full
@pytest.mark.parametrize("as_output", [False, True])
def test_pools_share_a_job_and_what_they_share_is_granted_once(as_output):
    def pool():
        wrap = pulumi.Output.from_input if as_output else str
        identity = Identity(id=wrap(f"{OWN_GROUP}/providers/x/ids/ours"), principal_id="p")
        return {"spec": spec(work=WORK), "image": wrap(f"{IMAGE}/versions/1.0.0"), "identity": identity}

    declared = share(a=pool, b=pool)
    assert list(json.loads(variables(declared)["SPOTWRIGHT_STORE_URLS"])) == ["a", "b"]
    given = grants(declared)
    assert len(set(given)) == len(given)
    assert (roles.READER, IMAGE.lower()) in given


@pytest.mark.parametrize("keys", [{}, {"service": SERVICE}])
def test_a_job_for_fixed_pools_can_launch_nothing_and_write_to_no_store(keys):
    declared = share(farm={"spec": spec(purchase="on-demand", **keys)})
    (told,) = azure_fixed_pools.pools_in(variables(declared))
    assert (told.scale_set_ids, bool(told.store_url)) == ([declared.one(SCALE_SET).id], bool(keys))
    role = declared.one(ROLE_DEFINITION).inputs
    assert role["permissions"] == [{"actions": sorted(azure_fixed_pools.ACTIONS)}]
    assert grants(declared) == sorted(
        [(role["roleDefinitionId"], role["scope"]), (roles.BLOB_DATA_READER, declared.one(CONTAINER).id)]
    )
    assert (
        declared.one(JOB).inputs["configuration"]["scheduleTriggerConfig"]["cronExpression"] == "*/10 * * * *"
    )


def test_fixed_pools_can_do_without_a_job():
    declared = declare_with({"clear_failed_machines": False}, service=SERVICE, purchase="on-demand")
    assert not declared.of_type(JOB) and not declared.of_type(AUTOSCALE)


@pytest.mark.parametrize(
    ("pools", "said"),
    [
        (list, "is empty"),
        (lambda: [Pool("a", PoolArgs(spec=spec(work=WORK)))], "a has a controller already"),
        (lambda: [Pool("a", PoolArgs(spec=spec()))] * 2, "two pools of one name"),
        (lambda: [Pool(name, PoolArgs(spec=spec())) for name in "ab"], "different networks"),
    ],
)
def test_pools_that_cannot_share_a_controller_are_refused(pools, said):
    with pytest.raises(ConfigError, match=said):
        declare_program(lambda: Controller("shared", ControllerArgs(pools=pools())))


@pytest.mark.parametrize(
    "name", ["pool", "9 Lives", "a--b", "Render_Farm-for-the-whole-studio", "a" * 14 + "-b"]
)
def test_any_name_makes_one_that_container_apps_takes(name):
    assert re.fullmatch(RESOURCES[JOB].name_pattern, container_app_name(f"{name}-controller") + "0123abcd")


@pytest.mark.parametrize(("cron", "memory"), [("* * * *", "0.5Gi"), ("* * * * *", "1Gi")])
def test_the_stand_in_refuses_a_bad_job(cron, memory):
    job = declare_pool(work=WORK).one(JOB).inputs
    job["configuration"]["scheduleTriggerConfig"]["cronExpression"] = cron
    job["template"]["containers"][0]["resources"]["memory"] = memory
    assert len(job_rules.problems(job)) == 1
