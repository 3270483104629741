"""Ticks of 10 minutes, jobs of 20, and spot at half price."""

import json

import pytest

from spotwright.replay.traces import Trace, mixed_machines, region_of

TERMS = ("--minutes", 20, "--spot-ratio", 0.5)
UP, DOWN, FICKLE = [1] * 30, [0] * 30, [1, 0] * 15


@pytest.fixture
def replay(run_cli, tmp_path):
    def run(traces, *options):
        for name, counts in traces.items():
            (tmp_path / f"{name}.json").write_text(
                json.dumps({"metadata": {"gap_seconds": 600}, "data": counts})
            )
        return run_cli("replay", *(tmp_path / f"{name}.json" for name in traces), *TERMS, *options)

    return run


def ours(done):
    outcome = json.loads(done.out)["policies"]["spot-with-fallback"]
    return outcome["cost"], outcome["away"]


@pytest.mark.parametrize(
    ("name", "region"),
    [
        ("us-west-2a_v100_1", "us-west-2"),
        ("us-east-1b_intel_64", "us-east-1"),
        ("ap-southeast-2c", "ap-southeast-2"),
        ("us-gov-west-1a", "us-gov-west-1"),
        ("us-west-2-lax-1a", "us-west-2"),
        ("us-central1-c_c3-88", "us-central1"),
        ("us-east1-b_c3-88", "us-east1"),
        ("northamerica-northeast1-a", "northamerica-northeast1"),
        ("europe-west10-a", "europe-west10"),
        ("aws-spot-us-east-1a", "us-east-1"),
        ("gcp-us-central1-c", "us-central1"),
        ("h100_EU-North-1", "eu-north-1"),
    ],
)
def test_a_region_comes_from_the_name(name, region):
    assert region_of(Trace(name, 300, [1])) == region


@pytest.mark.parametrize(
    ("traces", "said"),
    [
        ({"us-west-2a": UP, "my-zone-1a": UP}, "no region in the name of the trace `my-zone-1a`"),
        ({}, "needs traces"),
    ],
)
def test_a_replay_that_cannot_tell_the_regions_is_refused(replay, traces, said):
    done = replay(traces, "--regions")
    assert done.status == 2
    assert said in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("home", "other", "expected"),
    [(UP, UP, (0.5, 0)), (DOWN, UP, (0.5, 1)), (DOWN, DOWN, (1, 0)), (FICKLE, UP, (15.25 / 29, 28 / 29))],
)
def test_jobs_leave_home_only_when_it_fails_them(replay, home, other, expected):
    done = replay({"us-west-2a": home, "eu-west-1a": other}, "--regions", "--format", "json")
    assert ours(done) == pytest.approx(expected)
    assert json.loads(done.out)["scenario"]["regions"] == ["us-west-2", "eu-west-1"]


def test_the_order_of_regions_is_the_deployed_one(replay, monkeypatch):
    monkeypatch.setattr(
        "spotwright_runtime.ci.control.placement._by_promise", lambda regions, *_: regions[::-1]
    )
    assert ours(replay({"us-west-2a": UP, "eu-west-1a": UP}, "--regions", "--format", "json")) == (0.5, 1)


def test_without_the_option_nothing_is_said_of_home(replay):
    traces = {"us-west-2a": UP, "eu-west-1a": UP}
    assert "away" in replay(traces, "--regions").out
    assert "away" not in replay(traces).out + replay(traces, "--format", "json").out


def test_a_deadline_works_across_regions_and_says_that_a_pool_does_not(replay):
    done = replay(
        {"us-west-2a": DOWN, "eu-west-1a": UP}, "--regions", "--deadline-hours", 2, "--format", "json"
    )
    body = json.loads(done.out)
    assert body["policies"]["deadline"] == {"cost": 0.5, "late": 0}
    assert "a pool stays in one region" in body["notes"][0]


def test_only_a_mix_of_machines_is_a_reason_for_caution():
    traces = [
        Trace(name, 300, [1]) for name in ("us-west-2a_v100_1", "us-east1-b_v100_1", "us-east-1a_k80_8")
    ]
    assert mixed_machines(traces[:2]) is None
    assert "*_k80_8.json, *_v100_1.json" in mixed_machines(traces)
