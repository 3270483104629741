"""Which regions a group may launch in now, and which come last because machines do not boot there. Pure."""

from collections.abc import Sequence

from spotwright_runtime.ci.control import outages
from spotwright_runtime.ci.control.demand import Group
from spotwright_runtime.ci.control.placement import LaunchRequest
from spotwright_runtime.ci.control.records import BadBoots, HostRecord, Shared
from spotwright_runtime.ci.settings import CiSettings

_FIRST_AVOIDED_SECONDS, _LONGEST_AVOIDED_SECONDS = 1800, 4 * 3600


def open_to(group: Group, shared: Shared, now: float) -> list[str]:
    """After too many failed boots, a region that had one gets only a machine now and then."""
    assert group.terms
    regions: Sequence[str] = group.terms.regions
    if group.fails_to_boot and group.untried_regions and not group.is_due_a_retry(now):
        regions = group.untried_regions
    return [region for region in regions if outages.may_launch(shared, region, now)]


def may_soon_open(regions: Sequence[str], shared: Shared, now: float) -> bool:
    """Whether one is shut by a failure that is not yet known to last."""
    return any(
        not (outages.may_launch(shared, each, now) or outages.is_out(shared, each)) for each in regions
    )


def note_bad_boot(settings: CiSettings, shared: Shared, host: HostRecord, now: float) -> None:
    runner = settings.runners.get(host.runner)
    if runner is None or not runner.templates or (host.region and host.region not in runner.templates):
        return
    regions, version = shared.bad_boots.setdefault(host.runner, {}), runner.template(host.region).version
    last = regions.get(host.region)
    if last is None or last.template_version != version:
        regions[host.region] = BadBoots(1, now, version)
    elif host.launched_at >= last.failed_at:
        regions[host.region] = BadBoots(last.rounds + 1, now, version)


def with_bad_boots_last(
    requests: list[LaunchRequest], settings: CiSettings, shared: Shared, runner: str, now: float
) -> list[LaunchRequest]:
    """One failure may be bad luck, and puts a region last in each market. A second puts it after them all."""

    def standing(request: LaunchRequest) -> tuple[int, bool, int]:
        region, rounds = request.placements[0].region, 0
        bad = shared.bad_boots.get(runner, {}).get(region)
        if bad and bad.template_version == settings.runners[runner].template(region).version:
            seconds = min(_FIRST_AVOIDED_SECONDS * 2 ** min(bad.rounds - 1, 16), _LONGEST_AVOIDED_SECONDS)
            rounds = bad.rounds if now - bad.failed_at < seconds else 0
        return max(rounds, 1), request.market != "spot", rounds

    return sorted(requests, key=standing)
