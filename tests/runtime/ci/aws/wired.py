"""The real controller on the real adapters, between the emulator and the sandbox's GitHub."""

from dataclasses import replace

from spotwright_runtime.ci.aws.deployment import Deployment
from spotwright_runtime.ci.aws.envelope import pack
from spotwright_runtime.ci.aws.machines import Ec2Machines
from spotwright_runtime.ci.handler import respond
from spotwright_runtime.ci.label import for_workflow
from spotwright_runtime.ci.settings import SETTINGS_KEY, CiSettings, Template, encode_settings
from spotwright_runtime.ci.webhook import read_delivery
from spotwright_runtime.cloud.ports import CloudError
from spotwright_runtime.functions import ec2 as ec2_functions
from spotwright_sandbox.github import JobSpec
from spotwright_sandbox.simulation import rules
from tests.runtime.ci.aws.account import REGION
from tests.support.clouds import store_in

LABEL = for_workflow("ci", "cpu")


class Wired:
    def __init__(self, account, stack, server, clock):
        self.account, self.stack, self.github, self.clock = account, stack, server.github, clock
        self.machines = Ec2Machines(account.ec2, account.ec2, stack.name)
        self.settings = CiSettings(
            *("ci", stack.name, self.github.app_id, server.url, stack.key_arn, stack.name, f"/{stack.name}"),
            runners={"cpu": account.runner},
            repos=("acme/app",),
            policy=(),
        )
        self.change()
        self.deployment = self.cold_start()

    def cold_start(self):
        store = store_in(self.account.s3.meta.endpoint_url, f"s3://{self.stack.name}", REGION)
        return Deployment(store, REGION, self.account.client, self.clock, sleep=self.clock.sleep)

    def change(self, **fields):
        body = encode_settings(replace(self.settings, **fields))
        self.account.s3.put_object(Bucket=self.stack.name, Key=SETTINGS_KEY, Body=body)

    def pin_to(self, region):
        """Adds the region. Returns its machines."""
        ec2, home = self.account.client("ec2", region), self.account.runner
        vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24", AvailabilityZone=f"{region}a")[
            "Subnet"
        ]
        data = {"ImageId": "ami-12c6146b"}
        made = ec2.create_launch_template(LaunchTemplateName=self.stack.name, LaunchTemplateData=data)
        there = replace(home.ladder[0], zone=f"{region}a", subnet_id=subnet["SubnetId"], region=region)
        templates = {region: Template(made["LaunchTemplate"]["LaunchTemplateId"], "1")}
        self.change(
            runners={"cpu": replace(home, ladder=(*home.ladder, there), templates=templates)},
            policy=tuple(rules("acme/app", regions=(region,))),
            home_region=REGION,
            regions=(region,),
        )
        return Ec2Machines(ec2, ec2, self.stack.name)

    def push(self, repo="acme/app"):
        hooks = []
        self.github.on_webhook = hooks.append
        self.github.start_run(repo, [JobSpec("build", LABEL)])
        self.deliver(hooks)

    def deliver(self, hooks):
        read = [read_delivery(each.headers, each.body, self.github.webhook_secret, "ci")[1] for each in hooks]
        records = [{"messageId": "m", "body": pack(message)} for message in read if message]
        assert respond(self.deployment, {"Records": records}) == {"batchItemFailures": []}

    def parameters(self, region=REGION):
        return [
            each["Name"]
            for each in self.account.client("ssm", region).get_parameters_by_path(Path=f"/{self.stack.name}")[
                "Parameters"
            ]
        ]


DESTROY = {"tf": {"action": "delete", "prev_input": {}}}


def fail_listings_in(region, monkeypatch):
    def instances(ec2, *arguments):
        if ec2.meta.region_name == region:
            raise CloudError("Unavailable", code="Unavailable", status=503)
        return ec2_functions.instances(ec2, *arguments)

    monkeypatch.setattr("spotwright_runtime.ci.aws.machines.instances", instances)
