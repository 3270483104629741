"""What a pool declares for the runtime: its store, user data, roles, controller, scheduler and drill."""

import base64
import json
import random
import re

import pytest
import yaml

from pulumi_spotwright import DeclarationError
from pulumi_spotwright.testing import declare
from spotwright.delivery.bundles import host_bundle
from spotwright.delivery.user_data import settings_in
from spotwright_runtime.controller.iam_actions import BEST_ZONE_CALLS, CALLS
from spotwright_runtime.controller.settings import (
    SETTINGS_KEY,
    TIMEOUT_SECONDS,
    ControllerSettings,
    memory_mib,
)
from spotwright_runtime.protocol import deadline_index
from spotwright_runtime.protocol.formats import decode
from spotwright_runtime.protocol.pool_store import SCHEDULER_REPORT
from spotwright_runtime.protocol.schedule import SCHEDULE
from tests.components.aws.pools import KEY, LOGIN, LONG_NAME, POOLS, SECRET
from tests.support import iam
from tests.support.iam import Request

FLEET = "aws:ec2/fleet:Fleet"
GROUP = "aws:autoscaling/group:Group"
TEMPLATE = "aws:ec2/launchTemplate:LaunchTemplate"
BUCKET = "aws:s3/bucket:Bucket"
OBJECT = "aws:s3/bucketObjectv2:BucketObjectv2"
POLICY = "aws:iam/rolePolicy:RolePolicy"
FUNCTION = "aws:lambda/function:Function"
TARGET = "aws:cloudwatch/eventTarget:EventTarget"
SECURITY_GROUP = "aws:ec2/securityGroup:SecurityGroup"


@pytest.fixture(scope="module")
def declared(tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "Pulumi.test.yaml"
    path.write_text(yaml.safe_dump({"config": {"aws:region": "us-east-2", "spotwright:pools": POOLS}}))
    return declare(path)


def statements(declared, name):
    return json.loads(declared.one(POLICY, name).inputs["policy"])["Statement"]


@pytest.fixture
def may(declared, evaluator):
    return lambda name, action, resource, **context: evaluator.allows(
        statements(declared, name), Request(action, resource, context)
    )


def stored(declared, pool, key):
    return f"arn:aws:s3:::{declared.one(BUCKET, pool).id}/{key}"


def user_data(declared, name):
    return base64.b64decode(declared.one(TEMPLATE, name).inputs["userData"])


def comes_after(declared, later, earlier):
    by_urn, waiting, seen = {each.urn: each for each in declared}, [later.urn], set()
    while waiting:
        new = set(by_urn[waiting.pop()].options.depends_on) - seen
        seen |= new
        waiting += new
    return earlier.urn in seen


def test_only_a_work_pools_bucket_outlives_the_stack_and_its_guards_with_it(declared):
    assert {each.name: each.inputs["forceDestroy"] for each in declared.of_type(BUCKET)} == {
        "jobs": False,
        "cluster": True,
        LONG_NAME: True,
    }
    for part in (each for each in declared if each.type.startswith("aws:s3/") and each.type != OBJECT):
        assert part.options.retain_on_delete == (part.name == "jobs")
    assert all(
        re.fullmatch("[a-z0-9-]{3,37}", each.inputs["bucketPrefix"]) for each in declared.of_type(BUCKET)
    )
    (rule,) = json.loads(declared.one("aws:s3/bucketPolicy:BucketPolicy", "jobs").inputs["policy"])[
        "Statement"
    ]
    assert (rule["Effect"], rule["Condition"]) == ("Deny", {"Bool": {"aws:SecureTransport": "false"}})


def test_results_expire_only_when_asked(declared):
    def days(name):
        lifecycle = declared.one("aws:s3/bucketLifecycleConfiguration:BucketLifecycleConfiguration", name)
        rules = lifecycle.inputs["rules"]
        return {
            rule["filter"]["prefix"]: rule["expiration"]["days"] for rule in rules if "expiration" in rule
        }

    assert days("cluster") == {"checkpoints/": 30, "events/": 400, "hosts/": 7}
    assert days("jobs") == days("cluster") | {"outputs/": 90, "tasks/": 90, "logs/": 90, "deadlines/": 30}


def test_user_data_names_what_was_declared_and_keeps_the_own_script(declared):
    settings, outputs = settings_in(user_data(declared, "jobs")), declared.outputs["pools"]["jobs"]
    assert (settings.store_url, settings.work.queue_url) == (outputs["store_url"], outputs["queue_url"])
    assert declared.one(OBJECT, "jobs-bundle").inputs["key"] == f"bundles/{settings.bundle_sha256}.zip"
    assert settings.bundle_sha256 == host_bundle("aws", "work").sha256
    assert b"echo mine" in user_data(declared, "jobs")
    assert settings_in(user_data(declared, LONG_NAME)).submits_to == {"jobs": outputs["queue_url"]}


def test_scratch_is_added_for_each_slot_of_the_largest_machine(declared):
    sizes = [
        declared.one(TEMPLATE, name).inputs["blockDeviceMappings"][0]["ebs"]["volumeSize"]
        for name in ("jobs", "plain")
    ]
    assert sizes == [238, 38]


@pytest.mark.parametrize(
    ("keys", "path"),
    [
        ({"access": {"env": {"BIG": random.Random(0).randbytes(20_000).hex()}}}, "pools.p.access"),
        ({"access": {"scratch_gib": 4000}, "disk_gib": 16_000}, "pools.p.access.scratch_gib"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_key(write_stack, keys, path):
    stack = write_stack(pools={"p": {"machines": {"vcpus": 2}, "size": 1, "work": {"command": "w"}} | keys})
    with pytest.raises(DeclarationError) as refused:
        declare(stack)
    assert [problem.key for problem in refused.value.problems] == [path]


def test_machines_come_after_their_bundle_and_the_controller_after_them(declared):
    for name in ("jobs", "cluster"):
        for kind in (FLEET, GROUP):
            capacity = declared.one(kind, name)
            assert comes_after(declared, capacity, declared.one(OBJECT, f"{name}-bundle"))
            assert comes_after(declared, capacity, declared.one(POLICY, name))
            assert comes_after(declared, declared.one(FUNCTION, f"{name}-controller"), capacity)
        assert comes_after(
            declared, declared.one(TARGET, f"{name}-timer"), declared.one(OBJECT, f"{name}-settings")
        )


@pytest.mark.parametrize(
    ("role", "pool"), [("jobs", "jobs"), ("cluster", "cluster"), ("cluster-scheduler", "cluster")]
)
def test_a_host_cannot_change_code_or_control(declared, may, role, pool):
    for key in ("bundles/a.zip", SETTINGS_KEY, "control/cordons/i-1"):
        for action in ("s3:PutObject", "s3:DeleteObject"):
            assert not may(role, action, stored(declared, pool, key))
    for key in ("bundles/a.zip", "control/cordons/i-1"):
        assert may(role, "s3:GetObject", stored(declared, pool, key))
    assert may(role, "s3:PutObject", stored(declared, pool, "hosts/i-1.json"))
    assert not may(role, "s3:DeleteObject", stored(declared, pool, "outputs/a"))
    report = stored(declared, pool, SCHEDULER_REPORT)
    assert may(role, "s3:PutObject", report) == (role == "cluster-scheduler")
    assert may(role, "ssmmessages:OpenDataChannel", "*") == (role == "cluster-scheduler")


def test_only_a_worker_writes_the_index_of_deadlines_and_it_only_reads_the_schedule(declared, may):
    def allowed(role, pool, key):
        resource = stored(declared, pool, key)
        return [verb for verb in ("Get", "Put", "Delete") if may(role, f"s3:{verb}Object", resource)]

    entry = deadline_index.key("a", deadline_index.Deadline(2_000_000_000, 60))
    assert allowed("jobs", "jobs", entry) == ["Get", "Put", "Delete"]
    assert allowed("jobs", "jobs", SCHEDULE) == ["Get"]
    assert allowed("jobs", "jobs", SETTINGS_KEY) == []
    assert allowed("jobs-controller", "jobs", entry) == ["Get", "Delete"]
    assert allowed("jobs-controller", "jobs", "tasks/a.json") == []
    # Neither a Dask host nor a pool that submits to this one.
    for role, pool in (("cluster", "cluster"), (LONG_NAME, "jobs")):
        assert allowed(role, pool, entry) == allowed(role, pool, SCHEDULE) == []


@pytest.mark.parametrize(
    ("role", "action", "resource", "allowed"),
    [
        ("jobs", "s3:GetObject", "arn:aws:s3:::sources/tiles/1.tif", True),
        ("jobs", "s3:GetObject", "arn:aws:s3:::sources/tiles-private/1.tif", False),
        ("jobs", "s3:PutObject", "arn:aws:s3:::sources/tiles/1.tif", False),
        ("jobs", "s3:PutObject", "arn:aws:s3:::results/1.tif", True),
        ("jobs", "s3:GetObject", "arn:aws:s3:::results/1.tif", True),
        ("jobs", "secretsmanager:GetSecretValue", SECRET, True),
        ("jobs", "kms:GenerateDataKey", KEY, True),
        ("jobs", "ecr:GetAuthorizationToken", "*", True),
        ("jobs", "ecr:BatchGetImage", "arn:aws:ecr:eu-west-1:210987654321:repository/team/tools", True),
        ("jobs", "ecr:BatchGetImage", "arn:aws:ecr:eu-west-1:210987654321:repository/team/other", False),
        ("cluster", "ssm:GetParameter", LOGIN, True),
        ("cluster-scheduler", "ssm:GetParameter", LOGIN, True),
        ("cluster", "secretsmanager:GetSecretValue", SECRET, False),
        ("plain", "s3:PutObject", "arn:aws:s3:::results/frames/1.png", True),
        ("plain", "s3:PutObject", "arn:aws:s3:::results/1.png", False),
    ],
)
def test_access_opens_what_it_names_and_no_more(may, role, action, resource, allowed):
    assert may(role, action, resource) == allowed


def test_a_prefix_limits_listing_too(may):
    listed = [
        may("jobs", "s3:ListBucket", "arn:aws:s3:::sources", **{"s3:prefix": prefix})
        for prefix in ("tiles/2020", "")
    ]
    assert listed == [True, False]


def test_the_cloud_picks_no_managed_machine_and_pulumi_leaves_the_sizes(declared):
    for name in ("jobs", "cluster"):
        fleet, group = declared.one(FLEET, name), declared.one(GROUP, name)
        assert fleet.inputs["excessCapacityTerminationPolicy"] == "no-termination"
        assert group.inputs["protectFromScaleIn"] and group.inputs["forceDelete"]
        assert "targetCapacitySpecification.totalTargetCapacity" in fleet.options.ignore_changes
        assert "desiredCapacity" in group.options.ignore_changes
        assert ("vpcZoneIdentifiers" in group.options.ignore_changes) == (name == "cluster")
    fixed = declared.one(FLEET, "plain")
    assert (fixed.inputs["excessCapacityTerminationPolicy"], len(fixed.options.ignore_changes)) == (
        "termination",
        1,
    )
    assert [each.name for each in declared.of_type(GROUP) if "instanceRefresh" in each.inputs] == [LONG_NAME]


def test_the_controller_is_told_its_pool_and_every_zone_that_it_may_choose(declared):
    outputs = declared.outputs["pools"]["cluster"]
    settings = decode(ControllerSettings, declared.one(OBJECT, "cluster-settings").inputs["content"])
    assert (settings.fleet_id, settings.scheduler_group_name) == (
        outputs["fleet_id"],
        outputs["scheduler_group_name"],
    )
    assert len({placement.zone for placement in settings.best_zone_among}) == 3
    function = declared.one(FUNCTION, "cluster-controller").inputs
    assert function["environment"] == {
        "variables": {
            "SPOTWRIGHT_STORE_URL": outputs["store_url"],
            "SPOTWRIGHT_METRICS_STACK": "spotwright/test",
        }
    }
    assert (function["runtime"], function["timeout"]) == ("python3.12", TIMEOUT_SECONDS)
    assert declared.one("aws:cloudwatch/eventRule:EventRule", "jobs-timer").inputs["scheduleExpression"] == (
        "rate(1 minute)"
    )
    assert [each.name for each in declared.of_type(FUNCTION)] == ["cluster-controller", "jobs-controller"]


def test_the_controller_gets_more_cpu_for_a_larger_pool(declared):
    assert declared.one(FUNCTION, "jobs-controller").inputs["memorySize"] == 512
    assert [memory_mib(slots) for slots in (512, 1000, 10_000)] == [512, 1000, 1769]


def test_the_controller_has_its_calls_and_reaches_no_other_pool(declared, may):
    granted = {action for each in statements(declared, "jobs-controller") for action in each["Action"]}
    logs = {"logs:CreateLogStream", "logs:PutLogEvents"}
    assert granted - logs - {"s3:AbortMultipartUpload"} == set(CALLS) - set(BEST_ZONE_CALLS)
    for pool in ("jobs", "cluster"):
        fleet, prefix = declared.one(FLEET, pool).id, "arn:aws:ec2:us-east-2:123456789012:"
        tag = {"ec2:ResourceTag/aws:ec2:fleet-id": fleet}
        group = {"ec2:ResourceTag/aws:autoscaling:groupName": declared.outputs["pools"][pool]["group_name"]}
        assert {
            may("jobs-controller", "ec2:TerminateInstances", f"{prefix}instance/i-2", **group),
            may("jobs-controller", "ec2:ModifyFleet", f"{prefix}fleet/{fleet}"),
            may("jobs-controller", "ec2:TerminateInstances", f"{prefix}instance/i-1", **tag),
        } == {pool == "jobs"}
    assert not may("jobs-controller", "s3:PutObject", stored(declared, "jobs", "bundles/a.zip"))


def test_workers_and_scheduler_share_an_address_and_a_group_that_admits_only_them(declared):
    address = declared.outputs["pools"]["cluster"]["scheduler_address"]
    told = [settings_in(user_data(declared, name)) for name in ("cluster", "cluster-scheduler")]
    assert [(each.duty, each.dask.scheduler_address) for each in told] == [
        ("dask-worker", address),
        ("dask-scheduler", address),
    ]
    members = declared.one(SECURITY_GROUP, "members-cluster").id
    way_in = declared.one("aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule").inputs
    assert way_in["securityGroupId"] == way_in["referencedSecurityGroupId"] == members
    interface = declared.one("aws:ec2/networkInterface:NetworkInterface")
    assert members in interface.inputs["securityGroups"]
    holders = [
        t.name for t in declared.of_type(TEMPLATE) if members in t.inputs.get("vpcSecurityGroupIds", ())
    ]
    assert holders == ["cluster"]
    (attached,) = declared.one(TEMPLATE, "cluster-scheduler").inputs["networkInterfaces"]
    assert (attached["networkInterfaceId"], attached["deleteOnTermination"]) == (interface.id, "false")
    assert not {"mixedInstancesPolicy", "vpcZoneIdentifiers"} & set(
        declared.one(GROUP, "cluster-scheduler").inputs
    )


def test_the_drill_picks_one_machine_by_tags_that_only_its_pool_has(declared):
    drill = declared.one("aws:fis/experimentTemplate:ExperimentTemplate")
    (target,) = drill.inputs["targets"]
    wanted = {each["key"]: each["value"] for each in target["resourceTags"]}.items()
    matched = [
        t.name
        for t in declared.of_type(TEMPLATE)
        if wanted <= t.inputs["tagSpecifications"][0]["tags"].items()
    ]
    assert (matched, target["selectionMode"]) == (["jobs"], "COUNT(1)")
    assert declared.outputs["pools"]["jobs"]["drill_template_id"] == drill.id


def test_the_evaluator_refuses_without_a_statement_and_under_a_denial():
    reading = {"Effect": "Allow", "Action": "s3:Get*", "Resource": "arn:aws:s3:::a/*"}
    listing = {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": "arn:aws:s3:::a"}
    request = Request("s3:GetObject", "arn:aws:s3:::a/b")
    assert iam.spare([reading, listing], [request]) == [listing]
    assert iam.refused([listing], [request]) == {(request.action, request.resource)}
    assert not iam.allows([reading, reading | {"Effect": "Deny"}], request)
    with pytest.raises(NotImplementedError):
        iam.allows([reading | {"NotAction": "s3:*"}], request)


def test_a_worker_keeps_logs_and_cannot_undo_a_cancel(declared, may):
    def allowed(pool, key):
        actions = ("Get", "Put", "Delete")
        return [each for each in actions if may(pool, f"s3:{each}Object", stored(declared, pool, key))]

    assert allowed("jobs", "logs/t/1/part.log") == ["Get", "Put", "Delete"]
    assert allowed("jobs", "voided/t") == ["Get"]
    assert allowed("cluster", "logs/t/1/part.log") == []
