import pytest

from spotwright_runtime.ci.control import launch_history, placement
from spotwright_runtime.ci.settings import Placement


def ladder(types=("g6", "g5"), zones="abc"):
    return [Placement(name, zone, f"subnet-{zone}", 4) for name in types for zone in zones]


def order(requests):
    return [(r.market, " ".join(p.machine_type + p.zone for p in r.placements)) for r in requests]


def test_the_ladder_goes_by_type_then_leaves_spot():
    assert order(placement.requests(ladder(), placement.markets("spot-with-fallback"), {}, 0)) == [
        ("spot", "g6a g6b g6c"),
        ("spot", "g5a g5b g5c"),
        ("on-demand", "g6a g6b g6c"),
        ("on-demand", "g5a g5b g5c"),
    ]


def test_the_zone_longest_without_trouble_goes_first_and_no_other_pool_moves():
    pools = {}
    launch_history.note_trouble(pools, "spot g6 a", 200)
    launch_history.note_trouble(pools, "spot g6 b", 100)
    launch_history.note_trouble(pools, "spot g6 a", 50)
    assert order(placement.requests(ladder(), ("spot", "on-demand"), pools, 300))[:3] == [
        ("spot", "g6c g6b g6a"),
        ("spot", "g5a g5b g5c"),
        ("on-demand", "g6a g6b g6c"),
    ]


def test_a_long_ladder_takes_few_requests_and_loses_no_pool():
    long = ladder([f"t{n}" for n in range(60)])
    requests = placement.requests(long, ("spot",), {}, 0)
    assert len(requests) == 4
    assert [each for request in requests for each in request.placements] == long


@pytest.mark.parametrize(
    ("purchase", "waited", "expected"),
    [
        ("on-demand", 0, ("on-demand",)),
        ("spot", 9999, ("spot",)),
        ("spot-with-fallback", 299, ("spot",)),
        ("spot-with-fallback", 300, ("spot", "on-demand")),
    ],
)
def test_markets(purchase, waited, expected):
    assert placement.markets(purchase, waited, spot_wait_seconds=300) == expected


def test_types_that_failed_to_boot_go_last():
    reordered = placement.with_types_last(ladder(("g7", "g6", "g5"), "a"), ["g6", "g7"])
    assert [each.machine_type for each in reordered] == ["g5", "g6", "g7"]


def test_backoff_grows_to_a_limit_with_jitter():
    assert [placement.backoff_seconds(n, 1) for n in (1, 2, 3, 4, 10**6)] == [15, 30, 60, 120, 180]
    assert placement.backoff_seconds(4, 0) == 60


HOUR = 3600
REGIONS = [
    Placement(name, region + zone, "", 4, region)
    for region in "HXY"
    for name in ("g6", "g5")
    for zone in "ab"
]


def regions(pools, now, market="spot"):
    requests = placement.requests(REGIONS, (market,), pools, now)
    return "".join(dict.fromkeys(each.placements[0].region for each in requests))


def keep(pools, region, start, end):
    """Each zone of the first type gives a machine, and takes it back."""
    for zone in "ab":
        launch_history.note_launch(pools, f"spot g6 {region}{zone}", start)
        launch_history.note_reclamation(pools, f"spot g6 {region}{zone}", end)


def test_spot_is_asked_for_in_every_region_before_on_demand_and_a_request_covers_one():
    requests = placement.requests(REGIONS, ("spot", "on-demand"), {}, 0)
    assert order(requests) == [
        (market, f"{name}{region}a {name}{region}b")
        for market in ("spot", "on-demand")
        for region in "HXY"
        for name in ("g6", "g5")
    ]


def test_trouble_in_one_zone_is_no_reason_to_leave_home():
    pools = {}
    launch_history.note_trouble(pools, "spot g6 Ha", 0)
    assert regions(pools, 1) == "HXY"


def test_a_home_that_loses_machines_goes_behind_regions_that_keep_them_until_a_day_has_passed():
    pools = {}
    keep(pools, "X", 0, HOUR)
    keep(pools, "Y", 0, 2 * HOUR)
    keep(pools, "H", 4 * HOUR - 600, 4 * HOUR)
    assert regions(pools, 27 * HOUR) == "YXH"
    assert regions(pools, 29 * HOUR) == "HYX"


def test_a_steady_home_goes_before_a_region_that_promises_more():
    pools = {}
    keep(pools, "H", 0, 5 * HOUR)
    assert regions(pools, 6 * HOUR) == "XYH"
    assert regions(pools, 9 * HOUR) == "HXY"


def test_a_later_type_that_keeps_its_machines_keeps_jobs_at_home():
    pools = {}
    keep(pools, "H", 0, 60)
    launch_history.note_launch(pools, "spot g5 Ha", 60)
    assert regions(pools, 120) == "HXY"


def test_on_demand_is_always_asked_for_at_home_first():
    pools = {}
    keep(pools, "H", 0, 60)
    for each in REGIONS[:4]:
        launch_history.note_trouble(pools, f"on-demand {each.machine_type} {each.zone}", 60)
    assert regions(pools, 120, "on-demand") == "HXY"


def test_a_type_that_failed_to_boot_leaves_the_regions_in_their_order():
    reordered = placement.with_types_last([REGIONS[0], REGIONS[4], REGIONS[6]], ["g6"])
    assert [each.region + each.machine_type for each in reordered] == ["Hg6", "Xg5", "Xg6"]
