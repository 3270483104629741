"""Stacks with an App, and ways to read what they declare."""

import json
from functools import cache

from pulumi_spotwright import declare_stack
from pulumi_spotwright.aws import GitHubRunners, GitHubRunnersArgs
from pulumi_spotwright.testing import declare_program
from spotwright_runtime.ci.settings import CiSettings
from spotwright_runtime.protocol.formats import decode

FUNCTION = "aws:lambda/function:Function"
OBJECT = "aws:s3/bucketObjectv2:BucketObjectv2"
POLICY = "aws:iam/rolePolicy:RolePolicy"
SWEEP = "aws:lambda/invocation:Invocation"
TEMPLATE = "aws:ec2/launchTemplate:LaunchTemplate"
VERSION = "aws:secretsmanager/secretVersion:SecretVersion"
ACCOUNT = "us-east-2:123456789012"
EC2 = f"arn:aws:ec2:{ACCOUNT}:"
PEM = "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----"
RUNNERS = {"gpu": {"machines": {"types": ["g6.xlarge", "g5.2xlarge"]}}}
TAGS = {"team": "ci"}
REPOS = {"acme/*": {"max_runners": 3}}


def stack(github=None, region="us-east-2", **keys):
    parts = {
        "tags": TAGS,
        "runners": RUNNERS,
        "repos": REPOS,
        "github": {"app_id": 7, **(github or {})},
    } | keys
    config = {"aws:region": region} | {f"spotwright:{key}": value for key, value in parts.items()}
    return declare_program(declare_stack, config=config, stack="Prod", secret_keys=["spotwright:github"])


plain = cache(stack)


def alone(name="ci", **keys):
    return GitHubRunners(
        name,
        GitHubRunnersArgs(tags=TAGS, **{"spec": {"app_id": 7}, "runners": RUNNERS, "repos": REPOS} | keys),
    )


def settings_of(declared, name="github"):
    return decode(CiSettings, declared.one(OBJECT, f"{name}-settings").inputs["content"].encode())


def policy(declared, name):
    statements = json.loads(declared.one(POLICY, name).inputs["policy"])["Statement"]
    return [each for each in statements if not each["Action"][0].startswith("logs:")]


def waits_for(declared, resource):
    by_urn, found, waiting = {each.urn: each for each in declared}, set(), [resource]
    while waiting:
        new = set(waiting.pop().options.depends_on) - found
        found |= new
        waiting += [by_urn[urn] for urn in new if urn in by_urn]
    return found
