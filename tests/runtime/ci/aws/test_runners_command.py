"""`spotwright runners`, on what the real controller has stored in the emulator."""

import io
import json
import os
import re
from types import SimpleNamespace

import pytest

from spotwright_runtime.ci import logs
from spotwright_runtime.ci.aws.machines import Ec2Machines
from spotwright_runtime.ci.aws.table import DynamoTable
from spotwright_runtime.ci.control.operator_records import HEARTBEAT, Heartbeat
from spotwright_runtime.ci.github.app import APP_PERMISSIONS
from spotwright_runtime.ci.registration import Registration
from spotwright_runtime.protocol.formats import decode, encode
from spotwright_sandbox.github import JobSpec
from tests.paths import ROOT
from tests.runtime.ci.aws.account import REGION
from tests.runtime.ci.aws.permissions import RunnerCalls
from tests.runtime.ci.aws.wired import LABEL, fail_listings_in

pytestmark = pytest.mark.full

full = pytest.mark.full


class Operator:
    """Has a project, in which a script stands in for `pulumi stack output`."""

    def __init__(self, wired, folder, run_cli):
        self.wired, self.account, self.folder, self._run_cli = wired, wired.account, folder, run_cli
        stack = wired.stack
        self.outputs = {
            **dict.fromkeys(("table", "owner_tag"), stack.name),
            **dict.fromkeys(("queue_url", "dead_letter_queue_url"), stack.queue_url),
            "region": REGION,
            "store_url": f"s3://{stack.name}",
            "private_key_arn": stack.key_arn,
            "controller_function": "the-controller",
        }
        self.program("pulumi", "cat outputs.json")

    def program(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def run(self, command, *more):
        (self.folder / "outputs.json").write_text(json.dumps({"github": self.outputs}))
        return self._run_cli("runners", command, "test", *more)

    def json(self, *line):
        done = self.run(*line, "--format", "json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    def after(self, seconds):
        self.wired.clock.sleep(seconds)
        self.wired.deployment.handle(timer=True)

    def push(self, name="build"):
        hooks = []
        self.wired.github.on_webhook = hooks.append
        run = self.wired.github.start_run("acme/app", [JobSpec(name, LABEL)])
        self.wired.deliver(hooks)
        return run.latest.jobs[name]

    def start(self, name="build"):
        """A job that runs, and its machine."""
        job, hooks = self.push(name), []
        (parameter,) = self.wired.parameters()
        value = self.account.ssm.get_parameter(Name=parameter, WithDecryption=True)["Parameter"]["Value"]
        self.wired.github.on_webhook = hooks.append
        self.wired.github.connect(decode(Registration, value).jit_config)
        self.wired.deliver(hooks)
        return job, parameter.rpartition("/")[2]

    def alive(self):
        return [machine.id for machine in self.wired.machines.owned() if machine.alive]

    def upload(self, machine, text, region=REGION):
        key = logs.key_prefix("aws", region, "123456789012") + machine
        self.account.s3.put_object(Bucket=self.wired.stack.name, Key=key, Body=text.encode())

    def ends(self):
        bucket = self.wired.stack.name
        listed = self.account.s3.list_objects_v2(Bucket=bucket, Prefix="events/")["Contents"]
        bodies = (self.account.s3.get_object(Bucket=bucket, Key=each["Key"])["Body"] for each in listed)
        events = [json.loads(line) for body in bodies for line in body.read().splitlines()]
        return [(each["kind"], each["outcome"]) for each in events if "outcome" in each]


@pytest.fixture
def operator(wired, sandbox, tmp_path, write_stack, monkeypatch, run_cli):
    write_stack()
    (tmp_path / "Pulumi.yaml").write_text("name: demo\nruntime: python\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("AWS_ENDPOINT_URL", sandbox.endpoint)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    monkeypatch.setattr("spotwright.cli.runners.time", SimpleNamespace(time=wired.clock))
    monkeypatch.setattr("sys.stdin", io.StringIO())
    return Operator(wired, tmp_path, run_cli)


def test_status_gives_the_cause_and_the_fix_for_a_quota_of_zero(operator):
    for market in ("spot", "on-demand"):
        operator.account.market.quota(market, 0)
    job = operator.push()
    said = operator.run("status").out
    assert re.search(rf"{job.id} +build +acme/app", said)
    assert "why: The AWS account's EC2 quota leaves no room" in said
    assert re.search(r"fix: In Service Quotas.*Standard", said)
    assert re.search(r"c5.large, c6i.large +us-east-2a, us-east-2b +\w+Exceeded", said)


def test_status_gives_each_error_of_a_pass_once(operator):
    table = DynamoTable(operator.account.client("dynamodb", REGION), operator.outputs["table"])
    table.put(*HEARTBEAT, encode(Heartbeat(operator.wired.clock(), ["a", "b", "a"])))
    assert operator.json("status")["controller"]["errors"] == ["a", "b"]


def test_status_gives_the_cause_and_the_fix_for_a_forbidden_registration(operator):
    operator.wired.github.add_repo("acme/app")
    operator.wired.github.grant("acme", {**APP_PERMISSIONS, "administration": "read"})
    operator.push()
    said = operator.run("status").out
    assert "why: Runners cannot be registered" in said
    assert re.search(r'fix: .*"Administration" to "Read and write"', said)


def test_status_gives_the_cause_and_the_fix_while_the_first_machine_hangs(operator):
    job = operator.push()
    (machine,) = operator.alive()
    operator.after(290)
    assert [each["cause"] for each in operator.json("status")["jobs"]] == ["booting"]
    operator.after(70)
    said = operator.run("status").out
    assert f"why: Its machine {machine} has not taken it, 6 minutes after" in said
    assert "hangs before Spotwright starts" in said
    assert "fix: Check that the runner's `image` boots" in said
    assert re.search(rf"{machine} +overdue +cpu +c6i.large +us-east-2. +\S+ +6 min", said)
    found = operator.json("logs", job.id)
    assert (found["machine"], found["log"], bool(found["console"])) == (machine, None, True)


@full
def test_a_hang_is_still_explained_once_its_machine_has_gone(operator):
    job = operator.push()
    (first,) = operator.alive()
    for _ in range(25):
        operator.after(60)
        if first not in operator.alive():
            break
    operator.after(60)
    status = operator.json("status")
    (waiting,) = status["jobs"]
    assert (waiting["cause"], "`image`" in waiting["fix"]) == ("boot-failed", True)
    assert {each["id"]: each["state"] for each in status["machines"]}[first] == "failed"
    assert operator.json("logs", first)["console"]
    assert operator.json("logs", job.id)["machine"] in operator.alive()


@full
def test_a_job_behind_a_cap_is_told_apart_from_one_whose_machine_boots(operator):
    operator.wired.change(max_runners=1)
    operator.push()
    operator.wired.clock.sleep(5)
    operator.push("[red]\x1b]0;title\x07")
    first, second = operator.json("status")["jobs"]
    assert (first["cause"], second["cause"]) == ("booting", "cap")
    assert "`github.max_runners`" in second["fix"]
    said = operator.run("status").out
    assert "[red]" in said and "\x1b" not in said


@full
def test_a_slow_boot_that_keeps_a_log_is_overdue_only_after_its_deadline(operator):
    operator.push()
    (machine,) = operator.alive()
    operator.upload(machine, "first\nwaiting for a registration\n")
    operator.after(600)
    assert [each["state"] for each in operator.json("status")["machines"]] == ["booting"]
    operator.wired.clock.sleep(400)
    (job,) = operator.json("status")["jobs"]
    assert (job["cause"], job["said"].endswith("with: waiting for a registration")) == ("overdue", True)


@full
def test_status_tells_an_idle_controller_from_one_that_has_stopped(operator):
    def state():
        return operator.json("status")["controller"]["state"]

    assert state() == "unknown"
    operator.after(60)
    assert state() == "alive"
    operator.wired.clock.sleep(600)
    operator.account.sqs.send_message(QueueUrl=operator.outputs["queue_url"], MessageBody="{}")
    said = operator.run("status").out
    assert all(each in said for each in ("silent for 10 min", "the-controller", "1 unread message"))
    assert operator.wired.deployment.sweep()["status"] == "swept"
    assert state() == "closed"


@full
def test_a_log_is_found_by_its_job_long_after_and_stays_text(operator):
    job, machine = operator.start()
    operator.upload(machine, "x" * logs.MOST_BYTES + "\n\x1b[1mbold\x1b]0;title\x07\n::error::no\n")
    hooks = []
    operator.wired.github.on_webhook = hooks.append
    operator.wired.github.finish(job)
    operator.wired.deliver(hooks)
    for _ in range(4):
        operator.after(290)
    state = operator.wired.deployment.read_state()
    assert (state.runs, state.hosts) == ({}, {})
    said = operator.run("logs", job.id).out
    assert said.startswith(f"The log of {machine}:")
    assert said.endswith("\nbold\\x1b]0;title\\x07\n\\x3a:error::no\n")
    assert len(operator.json("logs", machine)["log"]) == logs.MOST_BYTES
    for unknown, why in ((job.id + 999, "No machine of stack"), ("i-0123456789abcdef0", "has no log of")):
        done = operator.run("logs", unknown)
        assert (done.status, why in done.err) == (2, True)


def test_a_machine_that_is_ended_by_hand_is_no_failed_boot(operator):
    operator.push()
    (first,) = operator.alive()
    assert operator.json("end", first) == {"schema_version": 1, "machine": first, "job": None}
    operator.after(60)
    (run,) = operator.wired.deployment.read_state().runs.values()
    assert (run.boots, operator.ends()) == ({}, [("end", "retired")])
    assert len(operator.alive()) == 1 and first not in operator.alive()


@full
def test_a_busy_machine_needs_consent_and_its_job_is_no_reclamation(operator, monkeypatch):
    job, machine = operator.start()
    (busy,) = operator.json("status")["machines"]
    assert (busy["state"], busy["market"], busy["job"]["id"]) == ("busy", "spot", job.id)
    refused = operator.run("end", machine)
    assert (refused.status, f"job {job.id} (build)" in refused.err, "--force" in refused.err) == (
        2,
        True,
        True,
    )
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True, readline=lambda: "\n"))
    assert (operator.run("end", machine).status, operator.alive()) == (1, [machine])
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True, readline=lambda: "y\n"))
    assert (operator.json("end", machine)["job"]["id"], operator.alive()) == (job.id, [])
    hooks = []
    operator.wired.github.on_webhook = hooks.append
    operator.wired.github.finish(job, "failure")
    operator.wired.deliver(hooks)
    operator.after(200)
    operator.after(60)
    assert sorted(operator.ends()) == [("end", "retired"), ("finish", "failed")]


@full
def test_end_leaves_another_stacks_machine_and_doubts_a_silent_controller(operator):
    ec2, runner = operator.account.ec2, operator.account.runner
    others = Ec2Machines(ec2, ec2, "another")
    other = others.launch(runner, runner.ladder, "on-demand", operator.wired.stack.name, {}).machine.id
    for machine in (other, "i-*", "--region=x"):
        assert operator.run("end", "--force", "--", machine).status == 2
    assert others.remaining() == {other: "running"}
    others.terminate(other)
    operator.push()
    (own,) = operator.alive()
    operator.wired.clock.sleep(600)
    assert "may be running a job" in operator.run("end", own).err
    assert (operator.run("end", own, "--force").status, operator.alive()) == (0, [])
    assert "has ended" in operator.run("end", own).err


@full
def test_a_shell_opens_only_where_the_stack_allows_it(operator):
    operator.push()
    (machine,) = operator.alive()
    operator.program("aws", 'echo "$@" > asked')
    operator.program("session-manager-plugin", "")
    refused = operator.run("shell", machine)
    assert (refused.status, "`github.shell: true`" in refused.err) == (2, True)
    operator.outputs["shell"] = True
    assert operator.run("shell", "i-0123456789abcdef0").status == 2
    assert not (operator.folder / "asked").exists()
    assert operator.run("shell", machine).status == 0
    assert (
        operator.folder / "asked"
    ).read_text() == f"ssm start-session --region={REGION} --target={machine}\n"
    operator.program("aws", "exit 254")
    assert "ssm:StartSession" in operator.run("shell", machine).err


def test_each_command_finds_a_machine_in_another_region(operator, monkeypatch):
    there = operator.wired.pin_to("us-west-2")
    operator.outputs |= {"regions": {"us-west-2": {}}, "shell": True}
    operator.push()
    (machine,) = there.remaining()
    assert [(each["id"], each["region"]) for each in operator.json("status")["machines"]] == [
        (machine, "us-west-2")
    ]
    operator.upload(machine, "far away", "us-west-2")
    assert operator.json("logs", machine)["log"] == "far away"
    operator.program("aws", 'echo "$@" > asked')
    operator.program("session-manager-plugin", "")
    assert operator.run("shell", machine).status == 0
    assert "--region=us-west-2 " in (operator.folder / "asked").read_text()

    with monkeypatch.context() as patch:
        fail_listings_in("us-west-2", patch)
        operator.after(60)
        said = operator.run("status").out
        assert "us-east-2 (up), us-west-2 (failing)" in said and machine in said
        assert "This command cannot list its machines: Unavailable" in said
        refused = operator.run("end", machine, "--force")
        assert (refused.status, "Unavailable" in refused.err) == (1, True)
    assert operator.run("end", machine, "--force").status == 0
    assert there.remaining() == {}


@full
def test_each_command_makes_only_the_calls_that_the_guide_lists(operator, sandbox, monkeypatch):
    job = operator.push()
    (machine,) = operator.alive()
    operator.after(400)
    guide = (ROOT / "docs/guides/operating-runners.md").read_text().partition("## Permissions")[2]
    rows = [line.split("|") for line in guide.splitlines() if line.startswith("| `")]
    # It deletes its row only if EC2 refuses.
    for line, unused in ((["status"], set()), (["logs", job.id], set()), (["end", machine], {"DeleteItem"})):
        with RunnerCalls(sandbox.endpoint, operator.account.client) as calls:
            monkeypatch.setenv("AWS_ENDPOINT_URL", calls.url)
            assert operator.run(*line).status == 0
        made = {request.action for request in calls.requests()}
        listed = {each for row in rows if f"`{line[0]}`" in row[3] for each in re.findall("`(.+?)`", row[1])}
        assert made <= listed
        # Listing only turns a missing key's 403 into a 404.
        assert {each.partition(":")[2] for each in listed - made} <= {"ListBucket", *unused}
