"""`work.deadline_hours`: what is refused, what is warned of, and what hosts and the controller are told."""

import json

import pytest

from spotwright import ConfigError
from spotwright.config import PoolSpec
from spotwright.plan.hosts import Addresses, ControllerAddresses, controller_settings, host_settings
from spotwright.plan.pools import plan_pool

DUE = {"minutes": 720, "deadline_hours": 18}
SAVES = DUE | {"checkpoint_minutes": 15}


def plan(work, **keys):
    spec = {"machines": {"vcpus": 4}, "size": {"max": 4}, "work": {"command": "w", **work}, **keys}
    return plan_pool("p", PoolSpec.model_validate(spec), "eastus2" if "cloud" in keys else "us-east-2")


def on_hosts(pool):
    return host_settings(pool, Addresses(store_url="s3://b", bundle_sha256="0"))


@pytest.mark.parametrize(
    ("work", "said"),
    [
        ({"deadline_hours": 18}, "needs a length"),
        (DUE | {"deadline_hours": 12}, "720 minutes, so a task that takes 720 is late"),
        (DUE | {"deadline_hours": 9 * 24 + 13}, "wait over 9 days"),
    ],
)
def test_a_deadline_that_cannot_work_is_refused(work, said):
    with pytest.raises(ConfigError, match=f"work.deadline_hours: .*{said}"):
        plan(work)


@pytest.mark.parametrize(
    ("work", "keys", "warned"),
    [
        (SAVES, {}, []),
        (SAVES | {"minutes": 20 * 24 * 60, "deadline_hours": 29 * 24}, {}, []),
        (SAVES | {"deadline_hours": 13.4}, {}, ["work.deadline_hours"]),
        (SAVES | {"deadline_hours": 13.5}, {}, []),
        (DUE | {"deadline_hours": 26}, {}, ["work.deadline_hours"]),
        (DUE | {"deadline_hours": 27}, {}, []),
        (DUE, {"purchase": "on-demand"}, []),
        (DUE, {"purchase": "spot"}, ["work.deadline_hours"]),
        ({"minutes": 720}, {"purchase": "spot"}, []),
        (SAVES | {"deadline_hours": 25, "keep_days": 1}, {}, ["work.keep_days"]),
    ],
)
def test_a_deadline_that_is_unsafe_is_warned_of(work, keys, warned):
    assert [each.key for each in plan(work, **keys).warnings if each.path[0] == "work"] == warned


@pytest.mark.parametrize("keys", [{}, {"cloud": "azure"}])
def test_hosts_and_the_controller_get_the_pools_deadline(keys):
    pool = plan(DUE | {"checkpoint_minutes": 10}, **keys)
    for told in (on_hosts(pool).work, controller_settings(pool, ControllerAddresses())):
        assert (told.deadline_seconds, told.task_seconds, told.checkpoint_seconds) == (64_800, 43_200, 600)


def test_plan_shows_the_deadline(run_cli, tmp_path):
    pool = {"machines": {"vcpus": 4}, "size": {"max": 4}, "work": {"command": "w", **SAVES}}
    config = {"aws:region": "us-east-2", "spotwright:version": 2, "spotwright:pools": {"p": pool}}
    (path := tmp_path / "Pulumi.test.yaml").write_text(json.dumps({"config": config}))
    assert "18 h after it is submitted, for 720 min of work with checkpoints" in run_cli("plan", path).out
    assert json.loads(run_cli("plan", path, "--format=json").out)["pools"]["p"]["deadline_hours"] == 18


def test_with_no_deadline_a_new_estimate_replaces_no_host():
    assert on_hosts(plan({"minutes": 5})) == on_hosts(plan({"minutes": 6}))
    assert controller_settings(plan({"minutes": 5}), ControllerAddresses()).task_seconds == 300
