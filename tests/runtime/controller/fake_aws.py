"""boto3 clients over a World. Each request is checked against botocore's model and the role's calls."""

import functools
import hashlib
import threading
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from types import SimpleNamespace

import botocore.session
from botocore import xform_name
from botocore.exceptions import ClientError
from botocore.validate import validate_parameters

from spotwright_runtime.cloud.ports import CloudError, Conflict, Entry, Stored
from spotwright_runtime.controller import iam_actions
from spotwright_sandbox.supply import fleet_event

ZONE_IDS = {"us-east-2a": "use2-az3", "us-east-2b": "use2-az1", "us-east-2c": "use2-az2"}

CALL_SECONDS = {
    "ec2:TerminateInstances": 1.5,
    "s3": 0.03,
    "s3:ListBucket": 0.15,
    "sqs": 0.03,
    "ec2": 0.5,
    "autoscaling": 0.3,
}
"""Assumed, by action or else by service."""
OUTAGE_SECONDS = {"s3": 30, "sqs": 6, "ec2": 30, "autoscaling": 30}
"""A service that is down does not answer, so a call uses up each of its client's tries."""


def seconds_of(action):
    return CALL_SECONDS.get(action) or CALL_SECONDS[action.partition(":")[0]]


def take_time(world, action):
    world.calls.append(action)
    service = action.partition(":")[0]
    seconds = OUTAGE_SECONDS[service] if service in world.outages else seconds_of(action)
    side_by_side = threading.current_thread() is not threading.main_thread()
    world.wait(seconds / (16 if side_by_side else 1), side_by_side)
    if service in world.outages:
        refuse("ServiceUnavailable")


def refuse(code):
    raise ClientError({"Error": {"Code": code, "Message": code}}, "call")


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC)


@functools.cache
def operations(service):
    model = botocore.session.get_session().get_service_model(service)
    return {xform_name(name): model.operation_model(name) for name in model.operation_names}


def check_enums(shape, value):
    """botocore leaves these to the server."""
    if shape.type_name == "structure":
        for name, item in value.items():
            check_enums(shape.members[name], item)
    elif shape.type_name == "list":
        for item in value:
            check_enums(shape.member, item)
    elif getattr(shape, "enum", None):
        assert value in shape.enum


class Client:
    def __init__(self, world, service):
        self._world, self._service = world, service

    def get_paginator(self, name):
        return SimpleNamespace(paginate=lambda PaginationConfig=None, **asked: [getattr(self, name)(**asked)])

    def __getattr__(self, name):
        world, operation = self._world, operations(self._service)[name]
        action = f"{self._service}:{operation.name}"

        def call(**request):
            validate_parameters(request, operation.input_shape)
            check_enums(operation.input_shape, request)
            assert action in iam_actions.CALLS
            assert action not in iam_actions.BEST_ZONE_CALLS or world.settings.best_zone_among
            take_time(world, action)
            world.before_call(action, request)
            return getattr(Api(world), name)(**request)

        return call


class Bucket:
    """The Store port over a World's objects, within the prefixes that the role may touch."""

    def __init__(self, world):
        self._world = world

    def _call(self, action, key, allowed):
        assert action in iam_actions.CALLS and key.startswith(allowed)
        try:
            take_time(self._world, action)
            self._world.before_call(action, {} if action == "s3:ListBucket" else {"Key": key})
        except ClientError as error:
            raise CloudError(str(error)) from None

    def _stored(self, key):
        data, _ = self._world.objects.get(key, (None, None))
        return None if data is None else Stored(data, hashlib.md5(data).hexdigest())

    def get(self, key):
        self._call("s3:GetObject", key, iam_actions.READS)
        return self._stored(key)

    def put(self, key, data, *, if_absent=False, if_match=None):
        self._call("s3:PutObject", key, iam_actions.WRITES)
        old = self._stored(key)
        if (if_absent and old) or (if_match and if_match != (old and old.etag)):
            raise Conflict(f"{key} has another version")
        self._world.objects[key] = (data, self._world.now)
        return self._stored(key).etag

    def delete(self, key):
        self._call("s3:DeleteObject", key, iam_actions.DELETES)
        self._world.objects.pop(key, None)

    def entries(self, prefix, after=""):
        self._call("s3:ListBucket", prefix, iam_actions.READS + iam_actions.LISTS)
        found = sorted(key for key in self._world.objects if key.startswith(prefix) and key > after)
        return [Entry(key, len(self._world.objects[key][0]), self._world.objects[key][1]) for key in found]


class Api:
    def __init__(self, world):
        self.world = world

    def get_queue_attributes(self, QueueUrl, AttributeNames):
        return {"Attributes": dict(zip(AttributeNames, map(str, self.world.depth()), strict=True))}

    def describe_instances(self, Filters):
        wanted, *ids = Filters
        pattern = ids[0]["Values"][0] if ids else "*"
        found = []
        for vm in self.world.vms:
            if vm.launched_at + 5 > self.world.now or (vm.ended_at and vm.ended_at + 900 < self.world.now):
                continue
            tags = {
                "aws:ec2:fleet-id" if vm.source == "fleet" else "aws:autoscaling:groupName": vm.source,
                "aws:ec2launchtemplate:id": "lt-1",
                "aws:ec2launchtemplate:version": str(vm.version),
            }
            value = (
                vm.id if wanted["Name"] == "instance-id" else tags.get(wanted["Name"].removeprefix("tag:"))
            )
            if value in wanted["Values"] and fnmatchcase(vm.id, pattern):
                found.append(
                    {
                        "InstanceId": vm.id,
                        "InstanceType": vm.type,
                        "Placement": {"AvailabilityZone": vm.zone},
                        "LaunchTime": stamp(vm.launched_at),
                        "State": {
                            "Name": "terminated" if vm.ended_at else "stopped" if vm.stopped else "running"
                        },
                        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
                        **({"StateReason": {"Code": vm.end_code}} if vm.ended_at else {}),
                    }
                )
        return {"Reservations": [{"Instances": found}]}

    def _template(self):
        return {"LaunchTemplateId": "lt-1", "Version": str(self.world.version)}

    def describe_fleets(self, FleetIds):
        world = self.world
        config = {"LaunchTemplateSpecification": self._template(), "Overrides": world.overrides}
        # The new total shows at once, though the fleet still acts on the old one.
        total = world.change.target if world.change else world.target["fleet"]
        fleet = {
            "FleetState": "modifying" if world.change else world.fleet_state,
            "FulfilledCapacity": float(world.counted("fleet")),
            "TargetCapacitySpecification": {"TotalTargetCapacity": total},
            "LaunchTemplateConfigs": [config],
        }
        return {"Fleets": [fleet]}

    def modify_fleet(self, FleetId, TargetCapacitySpecification, ExcessCapacityTerminationPolicy, **more):
        world = self.world
        assert not world.change, "FleetNotInModifiableState"
        assert ExcessCapacityTerminationPolicy == "no-termination"
        overrides = more["LaunchTemplateConfigs"][0]["Overrides"] if more else world.overrides
        at = world.now + world.random.choice(world.modify_seconds)
        world.change = SimpleNamespace(
            at=at, target=TargetCapacitySpecification["TotalTargetCapacity"], overrides=overrides
        )

    def terminate_instances(self, InstanceIds):
        for vm in self.world.alive():
            if vm.id in InstanceIds:
                assert vm.source in ("fleet", "group")
                self.world.terminate(vm)

    def describe_fleet_history(self, FleetId, StartTime):
        if "fleet" not in self.world.refused:
            return {"HistoryRecords": []}
        at, refusal = self.world.refused["fleet"]
        kind, sub_type, description = fleet_event(refusal)
        about = {"EventSubType": sub_type, "EventDescription": description}
        return {"HistoryRecords": [{"EventType": kind, "Timestamp": stamp(at), "EventInformation": about}]}

    def describe_subnets(self, SubnetIds):
        return {
            "Subnets": [{"AvailabilityZone": z, "AvailabilityZoneId": id_} for z, id_ in ZONE_IDS.items()]
        }

    def get_spot_placement_scores(self, **asked):
        scores = self.world.supply.scores.items()
        return {"SpotPlacementScores": [{"AvailabilityZoneId": ZONE_IDS[z], "Score": n} for z, n in scores]}

    def describe_auto_scaling_groups(self, AutoScalingGroupNames):
        world = self.world
        groups = [
            {
                "AutoScalingGroupName": name,
                "MinSize": world.settings.base_slots if name == "group" else 1,
                "MaxSize": world.group_max if name == "group" else 1,
                "DesiredCapacity": world.target[name],
                "VPCZoneIdentifier": world.group_subnet,
                "MixedInstancesPolicy": {"LaunchTemplate": {"LaunchTemplateSpecification": self._template()}},
                "Instances": [
                    {"InstanceId": vm.id, "LifecycleState": "Standby" if vm.standby else "InService"}
                    for vm in world.alive(name)
                ],
                "SuspendedProcesses": [
                    {"ProcessName": process, "SuspensionReason": reason}
                    for process, reason in world.suspended[name].items()
                ],
            }
            for name in AutoScalingGroupNames
        ]
        return {"AutoScalingGroups": groups}

    def set_desired_capacity(self, AutoScalingGroupName, DesiredCapacity, HonorCooldown):
        assert self.world.settings.base_slots <= DesiredCapacity <= self.world.group_max
        self.world.target[AutoScalingGroupName] = DesiredCapacity

    def resume_processes(self, AutoScalingGroupName, ScalingProcesses=()):
        suspended = self.world.suspended[AutoScalingGroupName]
        for process in ScalingProcesses or list(suspended):
            suspended.pop(process, None)

    def update_auto_scaling_group(self, AutoScalingGroupName, VPCZoneIdentifier):
        self.world.group_subnet = VPCZoneIdentifier

    def terminate_instance_in_auto_scaling_group(self, InstanceId, ShouldDecrementDesiredCapacity):
        assert not ShouldDecrementDesiredCapacity
        found = [vm for vm in self.world.alive() if vm.id == InstanceId and vm.source != "fleet"]
        self.world.terminate(found[0] if found else refuse("ValidationError"))

    def describe_scaling_activities(self, AutoScalingGroupName, MaxRecords):
        if "group" not in self.world.refused:
            return {"Activities": []}
        at, refusal = self.world.refused["group"]
        said = {"StatusCode": self.world.refused_status, "StatusMessage": refusal.message}
        return {"Activities": [said | {"StartTime": stamp(at)}]}
