"""Runners' machines: launched as instant fleets."""

import hashlib
import logging
import re
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable

from spotwright_runtime.ci.aws.iam_actions import TAGGED_AT_LAUNCH
from spotwright_runtime.ci.ports import Launched, Machine, Market, Refusal
from spotwright_runtime.ci.registration import OWNER_TAG
from spotwright_runtime.ci.settings import Placement, RunnerSettings
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.cloud.replies import iso_time
from spotwright_runtime.functions.clients import boto_errors
from spotwright_runtime.functions.ec2 import instances, kind_of_code

_LONGEST_TOKEN = 64
_LONGEST_TAG = 256
_CONSOLE_CHARACTERS = 16_000
_TRANSITION_TIME = re.compile(r"\((\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) (?:GMT|UTC)\)")
_STRATEGIES: dict[Market, dict[str, Any]] = {
    "spot": {"SpotOptions": {"AllocationStrategy": "capacity-optimized-prioritized"}},
    "on-demand": {"OnDemandOptions": {"AllocationStrategy": "prioritized"}},
}

log = logging.getLogger(__name__)


class Ec2Machines:
    def __init__(self, ec2: Any, launcher: Any, owner: str, clock: Callable[[], float] = time.time) -> None:
        """`launcher` is an EC2 client that never retries: boto3 takes "no capacity" for a server's fault."""
        self._ec2, self._launcher, self._owner, self._clock = ec2, launcher, owner, clock
        self._just_launched: deque[str] = deque(maxlen=1000)

    def launch(
        self,
        runner: RunnerSettings,
        placements: Sequence[Placement],
        market: Market,
        token: str,
        tags: Mapping[str, str],
        count: int = 1,
    ) -> Launched:
        # EC2 refuses a whole request that names one type twice in a zone.
        pools: dict[tuple[str, str], Placement] = {}
        for placement in placements:
            pools.setdefault((placement.machine_type, placement.zone), placement)
        placements = list(pools.values())
        if not placements:
            return Launched()
        tags = {key: value[:_LONGEST_TAG] for key, value in tags.items()} | {OWNER_TAG: self._owner}
        try:
            with boto_errors("ec2:CreateFleet"):
                reply = self._launcher.create_fleet(
                    **_request(runner, placements, market, token, tags, count)
                )
        except CloudError as error:
            said = refusal(error.code, str(error).removeprefix(f"ec2:CreateFleet: {error.code}: "))
            if said.kind == "unknown" and not 400 <= error.status < 500:
                raise
            return Launched(refusals=tuple((placement, said) for placement in placements))
        refusals = _refusals(reply.get("Errors", []), placements)
        machines = []
        for given in reply.get("Instances", []):
            for machine_id in given.get("InstanceIds", []):
                self._just_launched.append(machine_id)
                where = (_named(given, placements) or placements)[0]
                machine_type = given.get("InstanceType", where.machine_type)
                machines.append(Machine(machine_id, machine_type, where.zone, market, self._clock(), tags))
        if machines:
            return Launched(tuple(machines), refusals)
        silence = Refusal("unknown", "NoInstance", "EC2 gave no machine and no reason.")
        return Launched(refusals=refusals or tuple((placement, silence) for placement in placements))

    def owned(self) -> Iterator[Machine]:
        return map(_machine, self._instances(f"tag:{OWNER_TAG}", self._owner))

    def remaining(self) -> dict[str, str]:
        """EC2's state for each of our machines that still holds a disk or a network interface."""
        found = self._instances(f"tag:{OWNER_TAG}", self._owner)
        return {i["InstanceId"]: i["State"]["Name"] for i in found if i["State"]["Name"] != "terminated"}

    def terminate(self, machine_id: str) -> None:
        # A listing may not show a new machine yet.
        if machine_id not in self._just_launched:
            found = list(self._instances("instance-id", machine_id))
            if not found:
                return
            if any(_machine(each).tags.get(OWNER_TAG) != self._owner for each in found):
                raise CloudError(f"{machine_id} is not this stack's, so it stays", code="NotOurs")
        with boto_errors("ec2:TerminateInstances", harmless=("InvalidInstanceID.NotFound",)):
            self._ec2.terminate_instances(InstanceIds=[machine_id])

    def console(self, machine_id: str) -> str:
        # Only Nitro machines have the latest output. The others keep what they wrote at boot and at the end.
        for latest in (True, False):
            try:
                with boto_errors("ec2:GetConsoleOutput"):
                    reply = self._ec2.get_console_output(InstanceId=machine_id, Latest=latest)
            except CloudError as error:
                log.info("No console output for %s: %s", machine_id, error)
                continue
            if text := reply.get("Output"):
                return str(text[-_CONSOLE_CHARACTERS:])
        return ""

    def _instances(self, name: str, value: str) -> Iterator[dict[str, Any]]:
        with boto_errors("ec2:DescribeInstances"):
            yield from instances(self._ec2, name, [value])


def refusal(code: str, message: str) -> Refusal:
    """By the code alone, since a message may quote any word."""
    return Refusal(kind_of_code(code), code, message[:500])


def _request(
    runner: RunnerSettings,
    placements: Sequence[Placement],
    market: Market,
    token: str,
    tags: Mapping[str, str],
    count: int,
) -> dict[str, Any]:
    fits = token.isascii() and len(token) <= _LONGEST_TOKEN
    chosen = runner.template(placements[0].region)
    template = {"LaunchTemplateId": chosen.id, "Version": chosen.version}
    overrides = [
        {"InstanceType": placement.machine_type, "SubnetId": placement.subnet_id, "Priority": float(rank)}
        for rank, placement in enumerate(placements)
    ]
    listed = [{"Key": key, "Value": value} for key, value in sorted(tags.items())]
    return {
        "Type": "instant",
        "ClientToken": token if fits else hashlib.sha256(token.encode()).hexdigest(),
        "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": template, "Overrides": overrides}],
        "TargetCapacitySpecification": {"TotalTargetCapacity": count, "DefaultTargetCapacityType": market},
        "TagSpecifications": [{"ResourceType": kind, "Tags": listed} for kind in TAGGED_AT_LAUNCH],
        **_STRATEGIES[market],
    }


def _named(entry: dict[str, Any], placements: Sequence[Placement]) -> list[Placement]:
    """Those that an entry of the reply is about. One that names nothing is about them all."""
    said = entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
    return [
        placement
        for placement in placements
        if said.get("InstanceType", placement.machine_type) == placement.machine_type
        and said.get("SubnetId", placement.subnet_id) == placement.subnet_id
        and ("SubnetId" in said or said.get("AvailabilityZone", placement.zone) == placement.zone)
    ]


def _refusals(
    errors: list[dict[str, Any]], placements: Sequence[Placement]
) -> tuple[tuple[Placement, Refusal], ...]:
    """For each placement, the error that names it most exactly."""
    said: dict[Placement, Refusal] = {}
    scopes = [(_named(error, placements) or placements, error) for error in errors]
    for named, error in sorted(scopes, key=lambda scope: len(scope[0])):
        for placement in named:
            said.setdefault(placement, refusal(error.get("ErrorCode", ""), error.get("ErrorMessage", "")))
    return tuple((placement, said[placement]) for placement in placements if placement in said)


def _machine(instance: dict[str, Any]) -> Machine:
    ended = _TRANSITION_TIME.search(instance.get("StateTransitionReason", ""))
    return Machine(
        id=instance["InstanceId"],
        machine_type=instance["InstanceType"],
        zone=instance["Placement"]["AvailabilityZone"],
        market="spot" if instance.get("InstanceLifecycle") == "spot" else "on-demand",
        launched_at=instance["LaunchTime"].timestamp(),
        tags={tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])},
        alive=instance["State"]["Name"] in ("pending", "running"),
        end_code=instance.get("StateReason", {}).get("Code", ""),
        stopped=instance["State"]["Name"] == "stopped",
        ended_at=iso_time(f"{ended[1]}T{ended[2]}Z") if ended else None,
    )
