"""A mocked AWS account, whose zones and offerings are the catalog's."""

import hashlib
import json
from typing import Any

from pulumi_spotwright.testing.resources import UNKNOWN
from spotwright.catalog import catalog_for
from spotwright.plan.offerings import catalog_offerings

ACCOUNT_ID = "123456789012"


def _hex(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:17]


class MockAccount:
    def __init__(self, region: str, default_tags: Any = None) -> None:
        self._default_region, self._default_tags = region, default_tags
        self._subnets: dict[str, dict[str, Any]] = {}
        self._images: dict[str, dict[str, Any]] = {}

    def outputs(self, token: str, name: str, inputs: dict[str, Any], region: str | None) -> dict[str, Any]:
        """What the provider would add to a new resource's inputs."""
        region = inputs.get("region") or region or self._default_region
        service, kind = token.split(":")[1].partition("/")[0], token.rpartition(":")[2].lower()
        prefix = inputs.get("namePrefix") or inputs.get("bucketPrefix") or f"{name}-"
        physical = inputs.get("name", f"{prefix}{_hex(token + name)[:7]}")
        place = f"{region}:{ACCOUNT_ID}"
        state = {
            "id": f"{kind}-{_hex(token + name)}",
            "name": physical,
            "arn": f"arn:aws:{service}:{region}:{ACCOUNT_ID}:{kind}/{physical}",
        }
        if kind == "subnet":
            self._subnets[state["id"]] = inputs
        elif kind == "launchtemplate":
            state |= {"latestVersion": 1, "arn": f"arn:aws:ec2:{place}:launch-template/{state['id']}"}
        elif kind == "fleet":
            state["arn"] = f"arn:aws:ec2:{place}:fleet/{state['id']}"
        elif (service, kind) == ("autoscaling", "group"):
            group = f"autoScalingGroup:{_hex(name)}:autoScalingGroupName/{physical}"
            state["arn"] = f"arn:aws:autoscaling:{place}:{group}"
        elif kind == "networkinterface":
            state["privateIp"] = f"10.0.0.{4 + int(_hex(name), 16) % 250}"
        elif kind == "natgateway":
            state["publicIp"] = f"203.0.113.{1 + int(_hex(name), 16) % 250}"
        elif service == "iam" and kind in ("role", "policy"):
            state["arn"] = f"arn:aws:iam::{ACCOUNT_ID}:{kind}/{physical}"
        elif kind == "eventbus":
            state["arn"] = f"arn:aws:events:{place}:event-bus/{physical}"
        elif kind == "loggroup":
            state["arn"] = f"arn:aws:logs:{place}:log-group:{physical}"
        elif kind == "queue":
            state["arn"] = f"arn:aws:sqs:{region}:{ACCOUNT_ID}:{physical}"
            state["url"] = f"https://sqs.{region}.amazonaws.com/{ACCOUNT_ID}/{physical}"
        elif kind == "secret":
            state["id"] = state["arn"] = f"arn:aws:secretsmanager:{place}:secret:{physical}"
        elif kind == "functionurl":
            state["functionUrl"] = f"https://{_hex(name)}.lambda-url.{region}.on.aws/"
        elif kind == "bucket":
            state |= {"id": physical, "bucket": physical, "arn": f"arn:aws:s3:::{physical}"}
        return state

    def read(self, token: str, resource_id: str, answer: Any, region: str | None) -> dict[str, Any] | None:
        """The state of an existing resource. A later lookup of a subnet agrees with it."""
        if token != "aws:ec2/subnet:Subnet":
            return None if answer is None else dict(answer)
        state = self._subnet(resource_id, region or self._default_region) | dict(answer or {})
        self._subnets[resource_id] = state
        return state

    def call(self, token: str, args: dict[str, Any], provider: dict[str, Any] | None) -> dict[str, Any]:
        """`provider` holds the inputs of an explicit provider."""
        region = args.get("region") or (provider or {}).get("region") or self._default_region
        filters = {each["name"]: each["values"] for each in args.get("filters", ())}
        match token.rpartition(":")[2]:
            case "getRegion":
                return {"region": region, "name": region}
            case "getPartition":
                return {"partition": "aws", "dnsSuffix": "amazonaws.com"}
            case "getDefaultTags":
                # An explicit provider takes nothing from the stack's config.
                return _tags_in(self._default_tags if provider is None else provider.get("defaultTags"))
            case "getCallerIdentity":
                return {"accountId": ACCOUNT_ID}
            case "getAvailabilityZones":
                return {"names": list(catalog_offerings("aws", region).zones)}
            case "getInstanceTypeOfferings":
                return _offerings(region, filters.get("instance-type"))
            case "getSubnet":
                return self._subnet(args["id"], region)
            case "getParameter":
                return {"insecureValue": self._publish(args["name"])}
            case "getAmi":
                return self._ami(filters)
            case "getRoles":
                return {"arns": [], "names": []}
        raise LookupError(f"{token} is not mocked; pass its result in `answers`")

    def _subnet(self, subnet_id: str, region: str) -> dict[str, Any]:
        """A subnet that the program did not declare is dealt to the next zone."""
        zones = catalog_offerings("aws", region).zones
        dealt = {"availabilityZone": zones[len(self._subnets) % len(zones)], "vpcId": f"vpc-{_hex('own')}"}
        return {**self._subnets.setdefault(subnet_id, dealt), "id": subnet_id}

    def _publish(self, parameter: str) -> str:
        ami_id = f"ami-{_hex(parameter)}"
        self._images[ami_id] = _image(
            ami_id,
            "arm64" if "arm64" in parameter else "x86_64",
            "/dev/xvda" if "amazon-linux" in parameter else "/dev/sda1",
            75 if "nvidia" in parameter else 8,
        )
        return ami_id

    def _ami(self, filters: dict[str, list[str]]) -> dict[str, Any]:
        ami_id = filters["image-id"][0] if "image-id" in filters else f"ami-{_hex(filters['name'][0])}"
        return self._images.setdefault(
            ami_id, _image(ami_id, filters.get("architecture", [None])[0], "/dev/xvda", 8)
        )


def _tags_in(setting: Any) -> dict[str, Any]:
    if setting == UNKNOWN:
        return {}
    given = (json.loads(setting) if isinstance(setting, str) else setting) or {}
    tags = given.get("tags") or {}
    return {"tags": {key: each if isinstance(each, str) else json.dumps(each) for key, each in tags.items()}}


def _image(ami_id: str, arch: str | None, device: str, gib: int) -> dict[str, Any]:
    """With no architecture for an id that the mock has never seen, since any could be right."""
    return {
        "id": ami_id,
        "architecture": arch or "",
        "rootDeviceName": device,
        "blockDeviceMappings": [{"deviceName": device, "ebs": {"volume_size": str(gib)}}],
    }


def _offerings(region: str, names: list[str] | None) -> dict[str, Any]:
    offerings = catalog_offerings("aws", region)
    pairs: list[tuple[str, str]] = []
    for name in names or catalog_for("aws").machines:
        offered = offerings.offered_zones(name)
        pairs += [(name, zone) for zone in (offerings.zones if offered is None else offered)]
    return {"instanceTypes": [name for name, _ in pairs], "locations": [zone for _, zone in pairs]}
