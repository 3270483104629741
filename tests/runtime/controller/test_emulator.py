"""Planned settings, real boto3 clients and the sandbox's emulator."""

import json
import time
import uuid
from dataclasses import replace

import pytest

from spotwright.config import PoolSpec
from spotwright.config.validation import validate
from spotwright.plan.aws import group_plan
from spotwright.plan.hosts import ControllerAddresses, controller_settings
from spotwright.plan.pools import plan_pool
from spotwright_runtime.cloud.ports import Conflict
from spotwright_runtime.controller import handler
from spotwright_runtime.controller.lock import Lock
from spotwright_runtime.controller.run import run_once
from spotwright_runtime.controller.settings import SETTINGS_KEY
from spotwright_runtime.functions.ec2 import INTERRUPTION
from spotwright_runtime.protocol import pool_store
from spotwright_runtime.protocol.formats import decode, encode
from spotwright_sandbox import Sandbox
from spotwright_sandbox.market import Market
from tests.support.clouds import store_in
from tests.support.launch_templates import REGION, template
from tests.support.suspension import suspend_as_aws

TYPES = ["c6i.large", "c6a.large", "c5.large"]


class Pool:
    def __init__(self, sandbox, **spec):
        names = ("ec2", "ssm", "autoscaling", "s3", "sqs")
        vars(self).update({name: sandbox.client(name, REGION) for name in names})
        self.market = Market(self.ec2.meta.endpoint_url, REGION)
        self.market.restore()
        self.name, self.now = uuid.uuid4().hex, time.time()
        plan = plan_pool("p", validate(PoolSpec, {"machines": {"types": TYPES}, **spec}), REGION)
        vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = {}
        for index, zone in enumerate(REGION + letter for letter in "ab"):
            made = self.ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{index}.0/24", AvailabilityZone=zone)
            self.subnets[zone] = made["Subnet"]["SubnetId"]
        subnet, launch = self.subnets[REGION + "a"], {"LaunchTemplateSpecification": template(self)}
        fleet = self.ec2.create_fleet(
            LaunchTemplateConfigs=[launch | {"Overrides": [{"InstanceType": TYPES[0], "SubnetId": subnet}]}],
            TargetCapacitySpecification={"TotalTargetCapacity": 0, "DefaultTargetCapacityType": "spot"},
            ExcessCapacityTerminationPolicy="no-termination",
        )
        self.autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=self.name,
            MinSize=plan.spec.size.on_demand_base,
            MaxSize=group_plan(plan).maximum,
            VPCZoneIdentifier=subnet,
            NewInstancesProtectedFromScaleIn=True,
            MixedInstancesPolicy={"LaunchTemplate": launch | {"Overrides": [{"InstanceType": TYPES[0]}]}},
        )
        self.s3.create_bucket(Bucket=self.name, CreateBucketConfiguration={"LocationConstraint": REGION})
        self.queue = self.sqs.create_queue(QueueName=self.name)["QueueUrl"] if plan.spec.work else None
        addresses = ControllerAddresses(
            fleet_id=fleet["FleetId"], group_name=self.name, queue_url=self.queue, subnets=self.subnets
        )
        self.bucket = store_in(sandbox.endpoint, f"s3://{self.name}", REGION)
        self.bucket.put(SETTINGS_KEY, encode(controller_settings(plan, addresses)))
        self._entries, self.bucket.entries = self.bucket.entries, self.entries

    def entries(self, prefix):
        """S3 dates in whole real seconds, in which so many minutes can pass here that hosts seem silent."""
        listed = self._entries(prefix)
        if prefix != pool_store.REPORTS:
            return listed
        return [
            replace(entry, modified_at=decode(pool_store.HostReport, self.bucket.get(entry.key).data).at)
            for entry in listed
        ]

    def hosts(self, lifecycle="any"):
        reply = self.ec2.describe_instances(Filters=[{"Name": "instance-state-name", "Values": ["running"]}])
        return {
            i["InstanceId"]: i["Placement"]["AvailabilityZone"]
            for reservation in reply["Reservations"]
            for i in reservation["Instances"]
            if i["SubnetId"] in self.subnets.values() and lifecycle in ("any", i.get("InstanceLifecycle"))
        }

    def run(self, minutes=1, event=None):
        for _ in range(minutes):
            self.now += 60
            cordons = {entry.key for entry in self.bucket.entries(pool_store.CORDONS)}
            for host in self.hosts():
                state = "drained" if pool_store.cordon_key(host) in cordons else "ready"
                self.bucket.put(
                    pool_store.report_key(host), encode(pool_store.HostReport(host, state, self.now))
                )
            summary = run_once(self.bucket, REGION, event, lambda: self.now, self.client)
            assert (summary["status"], summary["errors"]) == ("ok", [])
        return summary

    def client(self, service, region):
        return getattr(self, service)

    def events(self):
        batches = [self.bucket.get(each.key).data for each in self.bucket.entries("events/")]
        return [json.loads(line) for batch in batches for line in batch.splitlines()]


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("controller")) as sandbox:
        sandbox.start()
        yield sandbox


def test_a_queue_pool_falls_back_and_hands_back(sandbox):
    pool = Pool(sandbox, size={"max": 2, "on_demand_base": 1}, work={"command": "true"})
    for _ in range(3):
        pool.sqs.send_message(QueueUrl=pool.queue, MessageBody="{}")
    pool.run(2)
    (spot,) = pool.hosts("spot")
    pool.market.limit("spot", 0)
    summary = pool.run(event={"detail-type": INTERRUPTION, "detail": {"instance-id": spot}})
    assert summary["actions"] == ["set spot to 2"]
    pool.market.reclaim(spot)
    pool.run(3)
    assert (len(pool.hosts("spot")), len(pool.hosts())) == (0, 2)
    pool.market.restore()
    pool.run(2)
    assert (len(pool.hosts("spot")), len(pool.hosts())) == (1, 2)
    pool.run()  # An end is recorded by the run after the one that caused it.
    ends = [(event["market"], event["outcome"]) for event in pool.events() if event["kind"] == "end"]
    assert ends == [("spot", "reclaimed"), ("on-demand", "retired")]


def test_only_what_aws_suspended_is_resumed(sandbox):
    """Auto Scaling guide, as-suspend-resume-processes."""
    pool = Pool(sandbox, size={"max": 1}, purchase="on-demand", work={"command": "true"})
    group = {"AutoScalingGroupName": pool.name}
    pool.autoscaling.suspend_processes(**group, ScalingProcesses=["AZRebalance", "Launch"])
    pool.sqs.send_message(QueueUrl=pool.queue, MessageBody="{}")
    pool.run(2)
    assert not pool.hosts()
    assert "User suspended at" in pool.events()[-1]["detail"]

    pool.autoscaling.set_desired_capacity(**group, DesiredCapacity=0)
    pool.autoscaling.resume_processes(**group, ScalingProcesses=["Launch"])
    suspend_as_aws(sandbox, REGION, pool.name)
    assert pool.run()["actions"] == [
        "set on-demand to 1",
        "resume Launch in on-demand, which AWS had suspended",
    ]
    (found,) = pool.autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[pool.name])[
        "AutoScalingGroups"
    ]
    assert (len(pool.hosts()), [each["ProcessName"] for each in found["SuspendedProcesses"]]) == (
        1,
        ["AZRebalance"],
    )


def test_a_dask_pool_grows_in_the_best_zone(sandbox):
    pool = Pool(sandbox, size={"max": 4}, zones="best", dask={"image": "example.com/dask@sha256:" + "0" * 64})
    pool.market.scores({REGION + "a": 2, REGION + "b": 8, REGION + "c": 10})
    pool.bucket.put(pool_store.SCALE_REQUEST, encode(pool_store.ScaleRequest(2, pool.now)))
    pool.run()
    assert list(pool.hosts().values()) == [REGION + "b"] * 2
    assert pool.run()["actions"] == []


def test_the_lock_excludes_and_fences(sandbox):
    bucket = Pool(sandbox, size={"max": 1}, work={"command": "true"}).bucket
    first = Lock(bucket, 1000)
    with pytest.raises(Conflict):
        Lock(bucket, 1050)
    Lock(bucket, 1060)
    with pytest.raises(Conflict):
        first.release()


def test_the_handler_reads_its_environment(sandbox, monkeypatch):
    pool = Pool(sandbox, size={"min": 1, "max": 1}, work={"command": "true"})
    monkeypatch.setenv("AWS_ENDPOINT_URL", pool.ec2.meta.endpoint_url)
    monkeypatch.setenv("AWS_REGION", REGION)
    monkeypatch.setenv("SPOTWRIGHT_STORE_URL", f"s3://{pool.name}")
    handler._client.cache_clear()
    assert handler.handle({"detail-type": "Scheduled Event"})["actions"] == ["set spot to 1"]
