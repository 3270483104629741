"""The commands with the real engine and provider, and what they leave running."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sandbox.processes import running_in

pytestmark = pytest.mark.full


@pytest.fixture
def command(sandbox):
    def start(*arguments):
        return subprocess.Popen(
            [Path(sys.executable).with_name("spotwright"), "sandbox", *arguments],
            cwd=Path(__file__).parents[2],
            env={
                **os.environ,
                "SPOTWRIGHT_SANDBOX_DIR": str(sandbox.directory),
                "SPOTWRIGHT_AWS_PLUGIN": "stand-in",
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    return start


def test_up_ends_with_a_summary_a_drill_passes_and_down_leaves_nothing(command, sandbox):
    local = Path(__file__).parents[2] / "stacks" / "Pulumi.local.yaml"
    before = local.read_bytes()
    up = command("up")
    output = up.communicate()[0]
    assert up.returncode == 0, output
    summary = output[output.index("Stack local is up") :]
    for expected in (sandbox.endpoint, "render-", "Launch templates", "Try next"):
        assert expected in summary
    assert len(running_in(sandbox.directory)) == 1
    assert local.read_bytes() == before

    drill = command("drill", "--format", "json")
    output = drill.communicate()[0]
    assert drill.returncode == 0, output
    pool, reclaim, race, deadline = json.loads(output)["drills"]
    assert [check["name"] for check in pool["checks"] if check["passed"]] == [
        *("work stopped", "checkpoint written", "message visible at once", "no work lost", "report agrees")
    ]
    assert any("on-demand covers" in moment["what"] for moment in pool["timeline"])
    assert [check["name"] for check in reclaim["checks"] if check["passed"]][:4] == [
        *("author told", "re-run on the right market", "healed by one re-run", "nothing leaked")
    ]
    assert (reclaim["story"], reclaim["counts"]["machines"], reclaim["counts"]["reruns"]) == ("reclaim", 2, 1)
    assert {"no job went red", "ladder climbed", "nothing leaked"} <= {
        each["name"] for each in race["checks"]
    }
    assert (race["story"], race["passed"], race["counts"]["jobs"]) == ("race", True, 3)
    assert race["counts"]["machines"] == 1
    assert [check["name"] for check in deadline["checks"] if check["passed"]] == [
        *("moved with its work", "right output", "move is no failure", "report agrees")
    ]
    runs = [each["what"] for each in deadline["timeline"] if each["what"].startswith("runs the task")]
    assert [what.split()[-1] for what in runs] == ["spot", "on-demand", "spot"]
    assert len(running_in(sandbox.directory)) == 1

    assert command("down").communicate()[0] == "The sandbox is down.\n"
    assert running_in(sandbox.directory) == []


def test_a_stack_with_its_own_network_and_images_passes_the_race_on_a_forks_pull_request(
    command, write_stack
):
    shared = {"forks": True, "reuse_hosts": True, "max_runners_per_run": 1}
    stack = write_stack(
        runners={"gpu": {"machines": {"types": ["g6.xlarge"]}, "image": {"owner": "self", "name": "ci-*"}}},
        pools={
            name: {"machines": {"types": ["c7g.large"]}, "size": 1, "image": image}
            for name, image in {
                "by-id": "ami-0123456789abcdef0",
                "by-path": {"parameter": "/team/ami"},
            }.items()
        },
        network={"subnet_ids": ["subnet-0a", "subnet-0b", "subnet-0c"], "security_group_ids": ["sg-0c"]},
        repos={"*": {"events": {"pull_request_target": shared}}},
        github={"app_id": 1, "organization": "acme", "runner_group": "GPUs"},
    )
    up = command("up", str(stack))
    output = up.communicate()[0]
    assert up.returncode == 0, output
    made_up = output[output.index("Stand-ins for") :]
    for name in ("subnet-0a", "subnet-0b", "sg-0c", "self/ci-*", "ami-0123456789abcdef0", "/team/ami"):
        assert f"  {name}: a" in made_up
    assert "cannot launch" not in output
    drill = command("drill", str(stack), "--story", "race")
    output = drill.communicate()[0]
    assert drill.returncode == 0, output
    assert "pull_request_target on acme/drill" in output
    assert "one host served all" in output and "run kept to its cap" in output


def test_ctrl_c_in_mid_update_leaves_nothing(command, sandbox, example):
    up = command("up", str(example("fleet")))
    assert any("aws:ec2:Vpc" in line for line in up.stdout)
    assert any("terraform-provider-aws_v" in line.split()[0] for line in running_in(sandbox.directory))
    up.send_signal(signal.SIGINT)
    assert "Traceback" not in up.communicate()[0]
    assert up.returncode != 0
    assert running_in(sandbox.directory) == []


def test_a_failed_update_leaves_nothing(command, sandbox, example):
    stack = example("fleet")
    # The machines are x86, so the image that is made up for this name does not fit them.
    stack.write_text(stack.read_text() + "      image: {owner: self, name: render-arm64-*}\n")
    up = command("up", str(stack))
    output = up.communicate()[0]
    assert up.returncode == 1
    assert "pools.render.image" in output and "made up self/render-arm64-*" in output
    assert "Traceback" not in output
    assert running_in(sandbox.directory) == []
