"""The deployed webhook and controller, between the emulator and a GitHub on loopback."""

import itertools
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from typing import Any

from spotwright_runtime.ci import handler, label
from spotwright_runtime.ci.aws.deployment import Deployment
from spotwright_runtime.ci.aws.registrations import SsmRegistrations
from spotwright_runtime.ci.aws.secret import Secret
from spotwright_runtime.ci.github.app import ORGANIZATION_APP_PERMISSIONS
from spotwright_runtime.ci.registration import OWNER_TAG, Registration, machine_of
from spotwright_runtime.ci.settings import HOME, TIMER_SECONDS, CiSettings
from spotwright_runtime.ci.webhook import Webhook
from spotwright_runtime.cloud.connect import Cloud
from spotwright_runtime.functions.ec2 import INTERRUPTION, STATE_CHANGE
from spotwright_runtime.protocol import formats
from spotwright_sandbox import github
from spotwright_sandbox.drills import report_check
from spotwright_sandbox.drills.aws_pool import running_instances
from spotwright_sandbox.drills.job_picker import TARGET, PickedJob
from spotwright_sandbox.drills.timeline import DrillStalled, Timeline
from spotwright_sandbox.engine.environment import aws_environment
from spotwright_sandbox.market import Market
from spotwright_sandbox.sandbox import Sandbox

_BOOT_SECONDS = 60
_PATIENCE_MINUTES = 20


class StoryClock:
    """Skips the waits. It starts in the past, so that the story's events are not left in the future."""

    def __init__(self, minutes_ago: float) -> None:
        self._offset = -minutes_ago * 60

    def __call__(self) -> float:
        return time.time() + self._offset

    def skip(self, seconds: float) -> None:
        self._offset += seconds


class RunnerHarness:
    """The drill plays the runners, EventBridge, and Lambda's reading of the queue."""

    def __init__(
        self,
        sandbox: Sandbox,
        outputs: Mapping[str, Any],
        settings: CiSettings,
        clock: StoryClock,
        timeline: Timeline,
    ) -> None:
        self._outputs, self._settings, self.clock, self._say = outputs, settings, clock, timeline.say
        self._timeline, self._region = timeline, outputs["region"]
        self._connect = cache(sandbox.client)
        cloud = Cloud("aws", self._region, environ=aws_environment(sandbox.endpoint, self._region))
        self._store = cloud.store(outputs["store_url"])
        self.markets = {
            region: Market(sandbox.endpoint, region or self._region) for region in (HOME, *settings.regions)
        }
        self._region_of: dict[str, str] = {}
        self.machines: dict[str, dict[str, Any]] = {}
        """Those that this story launched, as EC2 first described them."""
        self.served: dict[github.FakeJob, str] = {}
        """The machine that each job ran on."""
        self.running: set[str] = set()
        self.most_at_once = 0
        self._titles: dict[int, str | None] = {}

    @contextmanager
    def open(self) -> Iterator[None]:
        self.github = self._github()
        outputs, region = self._outputs, self._region
        webhook = Webhook(
            outputs["queue_url"], outputs["webhook_secret_arn"], self._settings.stack, region, self._connect
        )
        self.github.on_webhook = lambda hook: int(
            webhook.answer({"headers": hook.headers, "body": hook.body.decode()})["statusCode"]
        )
        with github.GitHubServer(self.github) as server:
            self._deployment = Deployment(
                self._store,
                region,
                self._connect,
                self.clock,
                api_url=server.url,
                sleep=self.clock.skip,
            )
            self._clear()
            try:
                yield
                self._check_leaks()
            finally:
                self._clear()
        if server.unchecked:
            self._say("drill", server.verdict())
        else:
            self._timeline.check("GitHub's API kept to", not server.problems, server.verdict())
        self._timeline.counts |= {"machines": len(self.machines), "github_calls": self.github.calls.total()}
        report_check.check(self._timeline, self._store, self.machines)

    def push(self, picked: PickedJob, names: Sequence[str]) -> github.FakeRun:
        self._set_up(picked.repo)
        asked = label.for_workflow(self._settings.stack, picked.runner)
        self._say("you", f"{picked.event} on {picked.repo}: {picked.workflow} queues {', '.join(names)}")
        jobs = [github.JobSpec(name, asked) for name in names]
        fork = f"contributor/{picked.repo.partition('/')[2]}" if picked.event == TARGET else None
        return self.github.start_run(
            picked.repo, jobs, workflow=picked.workflow, event=picked.event, fork=fork
        )

    def market_of(self, machine_id: str) -> str:
        return str(self.machines[machine_id].get("InstanceLifecycle") or "on-demand")

    def notice(self, machine_id: str) -> None:
        self._say("cloud", f"two-minute notice for {machine_id}")
        self._announce(INTERRUPTION, machine_id)

    def reclaim(self, machine_id: str) -> None:
        self.markets[self._region_of[machine_id]].reclaim(machine_id)
        self._say("cloud", f"takes {machine_id} back")
        self._announce(STATE_CHANGE, machine_id)

    def restore_markets(self) -> None:
        for market in self.markets.values():
            market.restore()

    def finish(self, job: github.FakeJob) -> None:
        self.github.finish(job)
        self._say(self.served[job], f"{job.name} passes")

    def wait(self, seconds: float) -> None:
        """With one run of the timer, at the end."""
        self._deliver()
        self.clock.skip(seconds)
        self.github.tick()
        for error in self._deployment.handle(timer=True)["errors"]:
            self._say("controller", error)
        self._observe()
        self._deliver()

    def until(self, what: str, done: Callable[[], object]) -> None:
        for _ in range(_PATIENCE_MINUTES + int(self._settings.deadlines.spot_wait_seconds / 60)):
            self._deliver()
            self._play_hosts()
            if done():
                return
            self.wait(TIMER_SECONDS)
        raise DrillStalled(f"The controller had {_PATIENCE_MINUTES} minutes, and still not this: {what}.")

    def _set_up(self, repo: str) -> None:
        """What the guide has an organisation's owner do on GitHub."""
        organization, group = self._settings.organization, self._settings.runner_group
        if not organization or repo.lower() in self.github.repos:
            return
        self.github.add_repo(repo)
        self.github.grant(organization, ORGANIZATION_APP_PERMISSIONS)
        names = {each.name.lower() for each in self.github.organization(organization).groups}
        if group and group.lower() not in names:
            self.github.add_runner_group(organization, group)

    def _deliver(self) -> None:
        sqs, url = self._client("sqs"), self._outputs["queue_url"]
        while found := sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=0).get(
            "Messages"
        ):
            arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"][
                "QueueArn"
            ]
            records = [{"messageId": m["MessageId"], "body": m["Body"], "eventSourceARN": arn} for m in found]
            answer = handler.respond(self._deployment, {"Records": records})
            done = [{"Id": m["MessageId"], "ReceiptHandle": m["ReceiptHandle"]} for m in found]
            sqs.delete_message_batch(QueueUrl=url, Entries=done)
            if answer["batchItemFailures"]:
                raise DrillStalled("The controller failed on a message. Its error is printed above.")
            self._observe()

    def _observe(self) -> None:
        alive = self._instances()
        for name in sorted(self.running - alive.keys()):
            self._say("cloud", f"{name} is gone")
        for check in self.github.check_runs.values():
            if self._titles.get(check.id) != check.title:
                self._titles[check.id] = check.title
                self._say("controller", f"tells the author: {check.title}")
        for name in sorted(alive.keys() - self.machines.keys()):
            found = self.machines[name] = alive[name]
            where = f"{found['InstanceType']} in {found['Placement']['AvailabilityZone']}"
            self._say("controller", f"launches {name}: {self.market_of(name)} {where}")
        self.running = set(alive)
        self.most_at_once = max(self.most_at_once, len(alive))

    def _play_hosts(self) -> None:
        for region, parameter in self._unread():
            if (name := machine_of(parameter)) not in self.running:
                continue
            if name not in self.served.values():
                self.clock.skip(_BOOT_SECONDS)
            path = f"{self._settings.parameter_prefix.rstrip('/')}/{parameter}"
            ssm = self._client("ssm", region)
            stored = ssm.get_parameter(Name=path, WithDecryption=True)["Parameter"]["Value"]
            ssm.delete_parameter(Name=path)
            if job := self.github.connect(formats.decode(Registration, stored).jit_config).job:
                self.served[job] = name
                self._say(name, f"starts {job.name}" + f", attempt {job.attempt}" * (job.attempt > 1))

    def _check_leaks(self) -> None:
        def left() -> tuple[int, int, int]:
            return len(self.running), len(self.github.runners), len(self._unread())

        self._deliver()
        for _ in range(_PATIENCE_MINUTES):
            if not any(left()):
                break
            self.wait(TIMER_SECONDS)
        evidence = "{} machines, {} runners and {} registrations are left".format(*left())
        self._timeline.check("nothing leaked", not any(left()), evidence)

    def _clear(self) -> None:
        """Nothing else runs this controller, and its records would be about a GitHub that is gone."""
        self.restore_markets()
        for name in self._instances():
            self._client("ec2", self._region_of[name]).terminate_instances(InstanceIds=[name])
        for region, name in self._unread():
            self._registrations(region).remove(name)
        dynamodb, table = self._client("dynamodb"), self._settings.table
        keys = [
            each["AttributeName"] for each in dynamodb.describe_table(TableName=table)["Table"]["KeySchema"]
        ]
        for item in list(dynamodb.get_paginator("scan").paginate(TableName=table).search("Items[]")):
            dynamodb.delete_item(TableName=table, Key={key: item[key] for key in keys})

    def _github(self) -> github.FakeGitHub:
        secrets, arns = self._client("secretsmanager"), ("private_key_arn", "webhook_secret_arn")
        key, secret = (Secret(secrets, self._outputs[name]).value(0) for name in arns)
        played = github.FakeGitHub(
            self.clock,
            app_id=self._settings.app_id,
            private_key=key,
            webhook_secret=secret or os.urandom(16).hex(),
        )
        played.actions.ids = itertools.count(time.time_ns() // 10**6)  # No two drills share a run's id.
        if not key:
            secrets.put_secret_value(SecretId=self._outputs[arns[0]], SecretString=played.private_key)
        if not secret:
            secrets.put_secret_value(SecretId=self._outputs[arns[1]], SecretString=played.webhook_secret)
        return played

    def _announce(self, kind: str, machine_id: str) -> None:
        at = f"{datetime.fromtimestamp(self.clock(), UTC):%Y-%m-%dT%H:%M:%SZ}"
        event = {"detail-type": kind, "time": at, "detail": {"instance-id": machine_id}}
        self._client("sqs").send_message(QueueUrl=self._outputs["queue_url"], MessageBody=json.dumps(event))

    def _instances(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for region in self.markets:
            there = running_instances(self._client("ec2", region), {OWNER_TAG: self._settings.owner_tag})
            self._region_of |= dict.fromkeys(there, region)
            found |= there
        return found

    def _unread(self) -> list[tuple[str, str]]:
        """Each registration's region and name."""
        return sorted(
            (region, name) for region in self.markets for name in self._registrations(region).unread()
        )

    def _registrations(self, region: str) -> SsmRegistrations:
        return SsmRegistrations(self._client("ssm", region), self._settings.parameter_prefix, "")

    def _client(self, service: str, region: str = HOME) -> Any:
        return self._connect(service, region or self._region)
