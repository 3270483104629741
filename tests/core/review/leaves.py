"""Every leaf of the config, found from the models, and two stacks that differ in it."""

import base64
import copy
import types
import typing

from spotwright.config.base import Spec
from spotwright.config.stack import StackConfig

ACCOUNT = "us-east-2:123456789012"
GROUP = "/subscriptions/s/resourceGroups/g/providers/Microsoft."
CPUS = ["m6i.large", "m6a.large"]
GPU = {"types": ["g6.xlarge"]}
POOL = {"machines": {"types": CPUS}, "size": {"max": 4}, "work": {"command": ["run"]}}
AZURE = {"cloud": "azure", "machines": {"types": ["Standard_D4s_v5"]}}
APP_SECRETS = {"private_key": {"secure": "v1:key"}, "webhook_secret": {"secure": "v1:hook"}}

# The name of the one entry in each mapping of models.
ENTRIES = {
    "pools": "p",
    "runners": "r",
    "repos": "acme/app",
    "workflows": "ci.yml",
    "events": "push",
    "registries": "registry.example.com",
    "mounts": "/data",
    "rules": "too-few-zones",
}
# What a section needs before any key can be set in it.
SECTIONS = {
    "pools": {"pools": {"p": POOL}},
    "runners": {"runners": {"r": {"machines": {"types": CPUS}}}},
    "repos": {"runners": {name: {"machines": {"types": CPUS}} for name in "rs"}},
    "github": {"runners": {"r": {"machines": {"types": CPUS}}}, "github": {"app_id": 1}},
    "waivers": {"waivers": [{"rule": "too-few-zones", "target": "pools.p", "reason": "a trial"}]},
}
POOL_USES = {
    "dask": {"work": None, "dask": {"image": "tools", "scheduler": {"machines": {"types": CPUS}}}},
    "service": {"work": None, "service": {"image": "tools"}},
}


def two(template):
    return template.format(1), template.format(2)


def lists(template):
    return tuple([each] for each in two(template))


def ssh_key(byte):
    return "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes([byte]) * 32).decode()


# By the end of a leaf's path, longest first: two values, and any keys that must stand beside them.
# A switch needs no entry, nor does a number that may be 2 and 3.
VALUES = {
    "aws:region": ("us-east-2", "us-west-2"),
    "azure-native:location": ("eastus2", "westus2"),
    "tags": ({"team": "one"}, {"team": "two"}),
    "repos_file": two("repos{}.yaml"),
    "cloud": ("aws", "azure", {"machines": {"vcpus": 2}}),
    "role": ("batch", "serving"),
    "deadline_hours": (2, 3, {"minutes": 10}),
    "no_retry_exit_codes": ([2], [3]),
    "purchase": ("spot", "on-demand"),
    "purchase.gpu": ("spot", "on-demand"),
    "purchase.cpu": ("spot", "on-demand"),
    "types": (CPUS, CPUS[::-1]),
    "vcpus": (1, 2),
    "arch": (None, "x86_64"),
    "gpus": (None, 1, GPU),
    "gpu_memory_gib": (8, 16, GPU),
    "cuda_archs": ("8.6+PTX", "8.9", GPU),
    "cuda_capabilities": ({"g99.xlarge": "9.0"}, {"g99.xlarge": "12.0"}, {"types": ["g99.xlarge"]}),
    "exclude": lists("c{}*"),
    "zones": (2, "best"),
    "allocation": ("capacity-optimized", "diversified"),
    "price_factor": (0.8, 0.9),
    "on_demand_prices": ({CPUS[0]: 0.5}, {CPUS[0]: 0.6}),
    "image": two("tools:{}"),
    "image.id": two("ami-0000000{}"),
    "image.owner": ("self", "amazon", {"name": "base"}),
    "image.name": (*two("base-{}"), {"owner": "self"}),
    "image.parameter": two("/images/{}"),
    "image.urn": two("acme:base:v{}:latest"),
    "user_data": two("#!/bin/sh\necho hunter{}"),
    "read": lists("s3://bucket/{}"),
    "write": lists("s3://bucket/{}"),
    "env": ({"TOKEN": "hunter1"}, {"TOKEN": "hunter2"}),
    "secrets": tuple({"TOKEN": arn} for arn in two(f"arn:aws:ssm:{ACCOUNT}:parameter/{{}}")),
    "secret": two(f"arn:aws:ssm:{ACCOUNT}:parameter/{{}}"),
    "com.id": two(GROUP + "ContainerRegistry/registries/r{}"),
    "kms_keys": lists(f"arn:aws:kms:{ACCOUNT}:key/{{}}"),
    "source": two("fs-0000000{}"),
    "submits_to": ([], ["p"]),
    "policy_arns": lists("arn:aws:iam::aws:policy/P{}"),
    "command": lists("run{}"),
    "read_only": (False, True, {"source": "fs-00000001"}),
    "packages": lists("tool{}"),
    "disk_throughput_mibps": (200, 400),
    "organization": ("acme", "ACME"),
    "runner_group": (*two("group{}"), {"organization": "acme"}),
    "runner": ("r", "s"),
    "private_key": ({"secure": "v1:hunter1"}, {"secure": "v1:hunter2"}, APP_SECRETS),
    "webhook_secret": ({"secure": "v1:hunter1"}, {"secure": "v1:hunter2"}, APP_SECRETS),
    "github.name": two("ci{}"),
    "api_url": two("https://github{}.example.com/api/v3"),
    "give_up_minutes": (100, 200),
    "lifetime_minutes": (100, 200),
    "permissions_boundary": two("arn:aws:iam::123456789012:policy/boundary{}"),
    "data_kms_key_arn": two(f"arn:aws:kms:{ACCOUNT}:key/{{}}"),
    "cidr": two("10.{}.0.0/16"),
    "nat_zones": (["us-east-2a"], ["us-east-2b"], {"private": True}),
    "subnet_ids": lists("subnet-{}"),
    "security_group_ids": (*lists("sg-{}"), {"subnet_ids": ["subnet-1"]}),
    "resource_group": two("group{}"),
    "subnet_id": two(GROUP + "Network/virtualNetworks/n/subnets/s{}"),
    "address_range": two("10.{}.0.0/16"),
    "ssh_public_key": (ssh_key(1), ssh_key(2)),
    "refill": ("restore", "autoscale"),
    "controller_image": two("example.com/python:3.1{}"),
    "controller_role": ("custom", "built-in"),
    "controller_environment_id": two(GROUP + "App/managedEnvironments/e{}"),
    "grid_driver": two("570.{}"),
    "rule": ("too-few-zones", "too-few-types"),
    "target": two("pools.p{}"),
    "reason": two("trial {}"),
    "expires": two("2099-01-0{}"),
    "severity": ("warning", "off"),
    "emails": lists("ops{}@example.com"),
    "topic_arn": two(f"arn:aws:sns:{ACCOUNT}:topic{{}}"),
    "action_group_id": two(GROUP + "Insights/actionGroups/a{}"),
    "min_completion": (0.5, 0.6),
    "max_on_demand_share": (0.5, 0.6),
    "window_hours": (1, 24),
    "unfulfilled_minutes": (10, 20),
}
# Their second value makes the stack unreadable, and the comment names the key as a problem.
REFUSED = {
    ("runners", "r", "image", "urn"),
    ("runners", "r", "access", "registries", ENTRIES["registries"], "id"),
}


def leaves(annotation=StackConfig, path=()):
    """Each path with its type."""
    while typing.get_origin(annotation) in (typing.Annotated, typing.Union, types.UnionType):
        annotation = typing.get_args(annotation)[0]
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if is_model(annotation):
        for name, field in annotation.model_fields.items():
            yield from leaves(field.annotation, (*path, field.alias or name))
    elif origin is dict and is_model(arguments[1]):
        yield from leaves(arguments[1], (*path, ENTRIES[path[-1]]))
    elif origin is tuple and is_model(arguments[0]):
        yield from leaves(arguments[0], (*path, 0))
    else:
        yield path, annotation


def is_model(annotation):
    return isinstance(annotation, type) and issubclass(annotation, Spec)


def values_for(path, kind):
    dotted = "." + ".".join(map(str, path))
    if path == ("version",):
        return 1, 2
    if ends := [end for end in VALUES if dotted.endswith(f".{end}")]:
        return VALUES[max(ends, key=len)]
    assert kind in (bool, int, float), f"Give {dotted[1:]} two values in VALUES."
    return (False, True) if kind is bool else (2, 3)


def stacks_that_differ_in(path, kind):
    """Each by its keys under `spotwright:`, with the value that it has there."""
    before, after, *beside = values_for(path, kind)
    for value in (before, after):
        keys = holder = copy.deepcopy(SECTIONS.get(path[0], {}))
        if path[0] == "pools":
            keys["pools"]["p"] |= copy.deepcopy(POOL_USES.get(path[2], {}))
            if path[-1] == "local_disk":
                keys["pools"]["p"]["machines"] = {"types": ["m6id.large", "m5d.large"]}
            if path[-1] == "urn" or path[-3:] == ("registries", ENTRIES["registries"], "id"):
                keys["pools"]["p"] |= AZURE
        for part in path[:-1]:
            holder = holder[part] if isinstance(part, int) else holder.setdefault(part, {})
        holder.update(*beside)
        holder[path[-1]] = value
        yield keys, value
