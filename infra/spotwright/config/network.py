"""`network`: where a stack's AWS machines run."""

import ipaddress
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from spotwright.config.base import ONE_OR_MANY, Spec, Text, invalid, matching


def _check_cidr(text: str) -> str:
    try:
        usable = 16 <= ipaddress.IPv4Network(text).prefixlen <= 24
    except ValueError:
        usable = False
    if not usable:
        raise invalid(f"`{text}` is not an IPv4 range from /16 to /24", "write one such as 10.42.0.0/16")
    return text


def _id_of(prefix: str, what: str) -> AfterValidator:
    return matching(rf"{prefix}-[0-9a-f]+", what, f"write an id such as {prefix}-0123456789abcdef0")


class NetworkSpec(Spec):
    """The AWS network. By default a new VPC with a public subnet in each zone and no inbound rule."""

    cidr: Annotated[str, AfterValidator(_check_cidr)] = Field(
        default="10.42.0.0/16", description="The VPC's range."
    )
    private: bool = Field(default=False, description="Private subnets, with a NAT gateway in each zone.")
    nat_zones: Annotated[tuple[Text, ...], ONE_OR_MANY] = Field(
        default=(),
        description="With `private`, only these zones get a NAT gateway, and the others share them.",
    )
    subnet_ids: Annotated[tuple[Annotated[str, _id_of("subnet", "a subnet")], ...], ONE_OR_MANY] = Field(
        default=(), description="Your own subnets, in place of a new VPC. They need a way out."
    )
    security_group_ids: Annotated[
        tuple[Annotated[str, _id_of("sg", "a security group")], ...], ONE_OR_MANY
    ] = Field(default=(), description="Your own security groups, in place of ours.")

    @model_validator(mode="after")
    def _is_new_or_existing(self) -> Self:
        if self.subnet_ids and (unused := sorted({"cidr", "private"} & self.model_fields_set)):
            raise invalid("describes a new VPC, but `subnet_ids` names your own", "remove one", at=unused[0])
        if self.nat_zones and not self.private:
            raise invalid("needs private subnets", "add `private: true`, or remove it", at="nat_zones")
        if self.security_group_ids and not self.subnet_ids:
            raise invalid("cannot be used in a new VPC", "add `subnet_ids`", at="security_group_ids")
        return self
