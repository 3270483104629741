"""One subnet in each zone, with a way out and no way in."""

from __future__ import annotations

import ipaddress
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, TypeVar

import pulumi
import pulumi_aws as aws

from pulumi_spotwright._common import Tags, config_errors, own_tags
from pulumi_spotwright.aws import _lookups
from spotwright.config import NetworkSpec
from spotwright.config.validation import validate
from spotwright.plan.aws import SUBNET_BITS, nat_zones

T = TypeVar("T")
SubnetsByZone = Mapping[str, pulumi.Input[str]]

_ZONES_PER_TIER = 8


class _Named(TypedDict):
    resource_name: str
    region: str | None
    tags: Tags
    opts: pulumi.ResourceOptions


@dataclass(frozen=True, kw_only=True)
class NetworkArgs:
    spec: NetworkSpec | Mapping[str, Any] = field(default_factory=dict)
    """As under `spotwright:network`."""
    subnet_ids: pulumi.Input[Sequence[pulumi.Input[str]]] | None = None
    """Your own subnets, in place of a new VPC."""
    tags: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)
    _region: str | None = field(default=None, repr=False)
    """Set by `GitHubRunners`, for a region that is not the provider's."""


class Network(pulumi.ComponentResource):
    """Declares a VPC, an internet gateway, subnets and routes; with your own subnets, nothing."""

    vpc: aws.ec2.Vpc | None = None
    vpc_id: pulumi.Output[str]
    subnets: dict[str, aws.ec2.Subnet]
    """Those that machines use, by zone."""
    nat_gateways: dict[str, aws.ec2.NatGateway]
    zones: tuple[str, ...] | None
    """None if your own subnets are Outputs, whose zones are known only later."""
    security_group_ids: tuple[str, ...]
    region: str | None = None
    """None in the provider's own."""

    def __init__(
        self, name: str, args: NetworkArgs | None = None, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        args = args or NetworkArgs()
        with config_errors(name):
            spec = validate(NetworkSpec, args.spec)
            super().__init__("spotwright:aws:Network", name, None, opts)
            self._label, self._tags = name, own_tags(args.tags, "network")
            self.region = args._region
            self.subnets, self.nat_gateways = {}, {}
            self.security_group_ids = spec.security_group_ids
            self._by_zone: SubnetsByZone | pulumi.Output[dict[str, str]]
            if args.subnet_ids is not None or spec.subnet_ids:
                self._adopt(spec.subnet_ids if args.subnet_ids is None else args.subnet_ids)
            else:
                self._create(spec)
        self.zones = None if isinstance(self._by_zone, pulumi.Output) else tuple(self._by_zone)
        self.register_outputs({"vpc_id": self.vpc_id, "subnet_ids": self._by_zone})

    def with_subnets(self, build: Callable[[SubnetsByZone], T]) -> T | pulumi.Output[T]:
        """Builds an input from the subnet ids: at once if the zones are known, so that previews show it."""
        if isinstance(self._by_zone, pulumi.Output):
            return self._by_zone.apply(build)
        return build(self._by_zone)

    def _adopt(self, ids: pulumi.Input[Sequence[pulumi.Input[str]]]) -> None:
        def look_up(known: Sequence[Any]) -> tuple[str, dict[str, str]]:
            with config_errors(self._label):
                return _lookups.subnets(self, known, self.region)

        if isinstance(ids, Sequence) and all(isinstance(each, str) for each in ids):
            vpc_id, self._by_zone = look_up(ids)
            self.vpc_id = pulumi.Output.from_input(vpc_id)
        else:
            found = pulumi.Output.all(ids).apply(lambda known: look_up(known[0]))
            self.vpc_id, self._by_zone = found.apply(lambda both: both[0]), found.apply(lambda both: both[1])

    def _named(self, suffix: str) -> _Named:
        name = f"{self._label}-{suffix}"
        tags = {"Name": name, **self._tags}
        return {"resource_name": name, "region": self.region, "tags": tags, "opts": self._child()}

    def _child(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self)

    def _create(self, spec: NetworkSpec) -> None:
        zones = _lookups.zones(self, self.region)
        with_gateway = nat_zones(spec, zones)
        self.vpc = aws.ec2.Vpc(cidr_block=spec.cidr, enable_dns_hostnames=True, **self._named("vpc"))
        self.vpc_id = self.vpc.id
        gateway = aws.ec2.InternetGateway(vpc_id=self.vpc_id, **self._named("internet"))
        public_route = self._route_out("public", gateway_id=gateway.id)
        blocks = [str(block) for block in ipaddress.IPv4Network(spec.cidr).subnets(SUBNET_BITS)]
        # By the zone's letter, not its position, so that a new zone moves no other subnet.
        indexes = {zone: ord(zone[-1]) - ord("a") for zone in zones}
        by_zone = {
            zone: self._subnet("public", zone, blocks[index], public_route, not spec.private)
            for zone, index in indexes.items()
        }
        for zone in with_gateway:
            address = aws.ec2.Eip(domain="vpc", **self._named(f"nat-{zone}"))
            self.nat_gateways[zone] = aws.ec2.NatGateway(
                allocation_id=address.id, subnet_id=by_zone[zone], **self._named(f"nat-{zone}")
            )
        if spec.private:
            tables = []
            for zone, index in indexes.items():
                way_out = zone if zone in with_gateway else with_gateway[index % len(with_gateway)]
                route = self._route_out(f"private-{zone}", nat_gateway_id=self.nat_gateways[way_out].id)
                by_zone[zone] = self._subnet("private", zone, blocks[_ZONES_PER_TIER + index], route, False)
                tables.append(route.route_table_id)
            # Free, and keeps S3 traffic off the NAT gateways, which bill by the gigabyte.
            aws.ec2.VpcEndpoint(
                vpc_id=self.vpc_id,
                service_name=f"com.amazonaws.{zones[0][:-1]}.s3",
                route_table_ids=tables,
                **self._named("s3"),
            )
        self._by_zone = by_zone

    def _route_out(
        self,
        label: str,
        *,
        gateway_id: pulumi.Input[str] | None = None,
        nat_gateway_id: pulumi.Input[str] | None = None,
    ) -> aws.ec2.Route:
        table = aws.ec2.RouteTable(vpc_id=self.vpc_id, **self._named(label))
        return aws.ec2.Route(
            f"{self._label}-{label}",
            route_table_id=table.id,
            destination_cidr_block="0.0.0.0/0",
            gateway_id=gateway_id,
            nat_gateway_id=nat_gateway_id,
            region=self.region,
            opts=self._child(),
        )

    def _subnet(
        self, tier: str, zone: str, block: str, route: aws.ec2.Route, public_addresses: bool
    ) -> pulumi.Output[str]:
        subnet = self.subnets[zone] = aws.ec2.Subnet(
            vpc_id=self.vpc_id,
            availability_zone=zone,
            cidr_block=block,
            map_public_ip_on_launch=public_addresses,
            **self._named(f"{tier}-{zone}"),
        )
        association = aws.ec2.RouteTableAssociation(
            f"{self._label}-{tier}-{zone}",
            subnet_id=subnet.id,
            route_table_id=route.route_table_id,
            region=self.region,
            opts=self._child(),
        )
        # The id waits for the route, so that no machine boots without a way out.
        return pulumi.Output.all(subnet.id, association.id).apply(lambda ids: str(ids[0]))
