"""Calls and metrics of a pool of several pages, through the function's real clients."""

import boto3
import pytest

from spotwright_runtime.controller import loop, observe, telemetry
from spotwright_runtime.functions.ec2 import instances
from tests.runtime.controller.large_pool import LargePool

HOSTS = 1200


@pytest.fixture(scope="module")
def pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(telemetry, "SAMPLE_OBJECTS", 200)
        # With an endless share of CPU only the modelled waits count, so nothing depends on this machine.
        pool = LargePool(HOSTS, share=float("inf"))
        pool.run()
        pool.run()
        yield pool


def test_a_run_reads_what_changed_and_samples_the_events(pool):
    pool.states |= dict.fromkeys(pool.ids[-7:], "failed")
    _, summary = pool.run()
    assert (summary["spot"]["ready"], summary["spot"]["leaving"]) == (HOSTS - 7, 7)
    assert pool.calls["s3:GetObject"] <= 7 + observe._MOST_REFRESHED + 200 + 3
    assert pool.calls["s3:ListBucket"] <= 6
    assert pool.metrics["Completed"] == pytest.approx(2 * HOSTS, rel=0.1)


def test_cordons_that_run_out_of_time_do_not_hold_up_the_resize(pool, monkeypatch):
    monkeypatch.setitem(loop._SECONDS_FOR, loop.Cordon, 0.1)
    pool.tasks = 0
    pool.run()
    assert pool.calls["ec2:ModifyFleet"] == 1
    assert 10 < pool.calls["s3:PutObject"] < HOSTS / 2


def test_a_machine_on_standby_is_still_seen_when_those_in_service_are_skipped():
    pool = LargePool(5, "on-demand", share=float("inf"))
    pool.stages[pool.ids[2]] = "Standby"
    assert pool.run()[1]["on_demand"]["ready"] == 4


def test_the_brief_parser_agrees_with_botocore(monkeypatch):
    monkeypatch.setattr("spotwright_runtime.functions.ec2._PAGE_SIZE", 5)
    pool = LargePool(7)
    brief, whole = (
        list(instances(pool.client("ec2", factory=factory), "tag:aws:ec2:fleet-id", ["fleet-1"]))
        for factory in (None, boto3.client)
    )
    assert len(brief) == 7
    assert len(brief[0]) == 9 < len(whole[0])
    for ours, theirs in zip(brief, whole, strict=True):
        for key, value in ours.items():
            assert value.items() <= theirs[key].items() if isinstance(value, dict) else value == theirs[key]
