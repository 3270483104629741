"""Which regions' APIs fail, and when each is tried again. Pure.

A stack with one region has nowhere else to go, so it records none of this.
"""

from collections.abc import Iterable
from typing import Literal, Optional

from spotwright_runtime.ci.control.records import Outage, Shared

Api = Literal["ec2", "launch", "ssm"]
"""`launch` stands apart from the rest of EC2, since it often fails while listings work."""

Manner = Literal["failed", "refused", "slow"]

_NAMES = {"ec2": "EC2", "launch": "EC2 Fleet", "ssm": "Parameter Store"}
_PAUSE_SECONDS, _LAUNCH_PAUSE_SECONDS = 15, 120
_PAUSE_FACTOR = 5
"""Times as long as the failed call took, so that calls that hang take little of the controller's time."""
_REFUSED_SECONDS = 60
"""A throttle or a denial is an outage only once it has lasted this long."""
_HUNG_SECONDS = 15
_RELAPSE_SECONDS = 300
_KEPT_SECONDS = 3600


def note_failure(
    shared: Shared, region: str, api: Api, error: str, now: float, took: float, manner: Manner
) -> None:
    """A first failure is tried again at once, and the second confirms it. A hang is proof enough."""
    apis = shared.outages.setdefault(region, {})
    last, ongoing = apis.get(api), current(shared, region, api)
    since = ongoing.since if ongoing else now
    lasts = ongoing and (ongoing.confirmed or manner != "refused" or now - since >= _REFUSED_SECONDS)
    confirmed = bool(lasts) or (manner == "failed" and took >= _HUNG_SECONDS)
    pause = max(_PAUSE_SECONDS, took * _PAUSE_FACTOR)
    if not (ongoing or confirmed) and (last is None or now - last.failed_at > _RELAPSE_SECONDS):
        pause = 0
    elif api == "launch":  # Until it is confirmed, a job waits for the repeat of its launch.
        pause = max(pause, _LAUNCH_PAUSE_SECONDS) if confirmed else _PAUSE_SECONDS
    apis[api] = Outage(since, now, now + pause, error[:300], confirmed)


def note_recovery(shared: Shared, region: str, api: Api) -> None:
    if outage := current(shared, region, api):
        outage.is_over = True
        for backoff in shared.backoffs.values():
            backoff.failures, backoff.until = 0, 0


def forget_old(shared: Shared, regions: list[str], now: float) -> None:
    """Only a launch tries `launch` again, and none may be needed for days."""
    shared.outages = {region: apis for region, apis in shared.outages.items() if region in regions}
    for region, apis in shared.outages.items():
        if (launches := current(shared, region, "launch")) and now - launches.retry_at > _RELAPSE_SECONDS:
            launches.is_over = True
        for api in [
            api for api, each in apis.items() if each.is_over and now - each.failed_at > _KEPT_SECONDS
        ]:
            del apis[api]


def current(shared: Shared, region: str, api: Api) -> Optional[Outage]:
    outage = shared.outages.get(region, {}).get(api)
    return None if outage is None or outage.is_over else outage


def confirmed(shared: Shared, region: str) -> dict[str, Outage]:
    """By API."""
    return {
        api: each
        for api, each in shared.outages.get(region, {}).items()
        if each.confirmed and not each.is_over
    }


def is_out(shared: Shared, region: str) -> bool:
    """Whether jobs should stop counting on the region."""
    return region in shared.closed or bool(confirmed(shared, region))


def are_all_out(shared: Shared, regions: Iterable[str]) -> bool:
    return all(is_out(shared, region) for region in regions)


def may_launch(shared: Shared, region: str, now: float) -> bool:
    """A machine that could not be registered, seen or ended would only bill."""
    launches = current(shared, region, "launch")
    is_failing = current(shared, region, "ec2") or current(shared, region, "ssm")
    return not (is_failing or region in shared.closed or (launches and now < launches.retry_at))


def failed_since(shared: Shared, region: str, api: Api, at: float) -> bool:
    outage = shared.outages.get(region, {}).get(api)
    return outage is not None and outage.failed_at >= at


def describe(shared: Shared, region: str, name: str) -> str:
    """For a region that is out. It quotes nothing, since AWS's messages can name the account."""
    if region in shared.closed:
        return f"The region {name} is being added to the stack, or removed from it."
    apis = confirmed(shared, region)
    names = [text for api, text in _NAMES.items() if api in apis and not (api == "launch" and "ec2" in apis)]
    return f"Calls to {' and '.join(names)} fail in {name}."
