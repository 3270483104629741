"""EC2's instances and events, and the kinds of reason for which it gives no machine."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any, Literal
from xml.etree import ElementTree

from spotwright_runtime.cloud.replies import iso_time

INTERRUPTION = "EC2 Spot Instance Interruption Warning"
STATE_CHANGE = "EC2 Instance State-change Notification"
_PAGE_SIZE = 1000

RefusalKind = Literal["capacity", "quota", "throttle", "configuration", "unknown"]

# From "Error codes for the Amazon EC2 API". The one in lower case is a sub-type of a fleet's events.
_CODES: dict[RefusalKind, str] = {
    "capacity": """InsufficientAddressCapacity InsufficientCapacity InsufficientCapacityOnHost
        InsufficientHostCapacity InsufficientInstanceCapacity InsufficientReservedInstanceCapacity
        InsufficientVolumeCapacity ReservationCapacityExceeded SpotMaxPriceTooLow UnfulfillableCapacity""",
    "quota": """InstanceLimitExceeded MaxFleetCountExceeded MaxIOPSLimitExceeded MaxSpotInstanceCountExceeded
        MaxSpotFleetRequestCountExceeded ResourceCountExceeded VcpuLimitExceeded VolumeLimitExceeded
        spotInstanceCountLimitExceeded""",
    "throttle": "RequestLimitExceeded RequestThrottled Throttling ThrottlingException",
    "configuration": """AuthFailure Blocked InsufficientFreeAddressesInSubnet OptInRequired
        PendingVerification UnauthorizedOperation Unsupported UnsupportedOperation""",
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes.split()}
# The first that is found counts: a full subnet's message may say "insufficient" too.
_PHRASES: tuple[tuple[RefusalKind, str], ...] = (
    ("configuration", "free addresses|not eligible for free tier"),
    ("quota", "vcpu limit|quota|count exceeded"),
    ("throttle", "throttl|rate exceeded"),
    ("capacity", "sufficient|capacity-not-available|spot capacity"),
    ("configuration", "invalid|not valid|not supported|not exist|not authorized|not match"),
)


def instances(
    ec2: Any, name: str, values: Sequence[str], *, id_pattern: str = ""
) -> Iterator[dict[str, Any]]:
    """Those that pass one filter, through every page. Rely only on the keys that `_instance` gives."""
    filters = [{"Name": name, "Values": list(values)}]
    filters += [{"Name": "instance-id", "Values": [id_pattern]}] if id_pattern else []
    pages = ec2.get_paginator("describe_instances").paginate(
        Filters=filters, PaginationConfig={"PageSize": _PAGE_SIZE}
    )
    return (i for page in pages for reservation in page["Reservations"] for i in reservation["Instances"])


def parse_briefly(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """botocore's `before-parse` hook for DescribeInstances, whose unused fields take most of a run's CPU."""
    if response_dict["status_code"] != 200:
        return
    try:
        page = ElementTree.fromstring(response_dict["body"])
    except ElementTree.ParseError:
        return  # botocore says what is wrong.
    space = page.tag[: page.tag.find("}") + 1]
    for reservations in page.findall(f"{space}reservationSet"):
        found = reservations.iterfind(f"{space}item/{space}instancesSet/{space}item")
        customized_response_dict["Reservations"] = [{"Instances": [_instance(i, space) for i in found]}]
        page.remove(reservations)
    response_dict["body"] = ElementTree.tostring(page)


def _instance(item: ElementTree.Element, space: str) -> dict[str, Any]:
    def text(element: ElementTree.Element, *path: str) -> str:
        return element.findtext("/".join(space + name for name in path), "")

    tags = item.iterfind(f"{space}tagSet/{space}item")
    lifecycle, code = text(item, "instanceLifecycle"), text(item, "stateReason", "code")
    return {
        "InstanceId": text(item, "instanceId"),
        "InstanceType": text(item, "instanceType"),
        "Placement": {"AvailabilityZone": text(item, "placement", "availabilityZone")},
        "LaunchTime": datetime.fromtimestamp(iso_time(text(item, "launchTime")), timezone.utc),
        "State": {"Name": text(item, "instanceState", "name")},
        "StateTransitionReason": text(item, "reason"),
        "Tags": [{"Key": text(tag, "key"), "Value": text(tag, "value")} for tag in tags],
        **({"InstanceLifecycle": lifecycle} if lifecycle else {}),
        **({"StateReason": {"Code": code}} if code else {}),
    }


def kind_of_code(code: str) -> RefusalKind:
    """Such as `AuthFailure.ServiceLinkedRoleCreationNotPermitted`. Hundreds of codes start with `Invalid`."""
    name = re.sub(r"^(Client|Server)\.", "", code).partition(".")[0]
    return "configuration" if name.startswith("Invalid") else _KINDS.get(name, "unknown")


def kind_of_message(text: str) -> RefusalKind:
    """For the histories of fleets and groups, which are sentences that only sometimes quote a code."""
    kinds = [_KINDS[word] for word in re.findall(r"\w+", text) if word in _KINDS]
    kinds += [kind for kind, phrases in _PHRASES if re.search(phrases, text.lower())]
    return kinds[0] if kinds else "unknown"
