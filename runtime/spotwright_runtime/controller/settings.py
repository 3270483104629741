"""What a pool's controller is told. Pulumi writes it to the pool's store."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, Optional

from spotwright_runtime.protocol.formats import Format
from spotwright_runtime.protocol.slack import CHANGEOVER_SECONDS

SETTINGS_KEY = "control/settings.json"

TIMER_SECONDS = 60
TIMEOUT_SECONDS = 50
"""The function's time limit. The lock outlasts it, so a run that lost the lock is no longer running."""


def memory_mib(max_slots: int) -> int:
    """Lambda gives CPU in proportion to memory, and one whole core at 1,769 MB."""
    return min(max(512, max_slots), 1769)


@dataclass(frozen=True)
class FleetOverride:
    """One of the fleet's overrides."""

    machine_type: str
    zone: str
    subnet_id: str
    priority: int = 1
    max_price: Optional[str] = None
    """Dollars an hour for one slot."""


@dataclass(frozen=True)
class ScaleSet:
    """One of an Azure pool's sets. Its priority and base are read from Azure, which is what acts on them."""

    id: str
    version: str
    """Any text that changes with what its machines are made from. Those launched before then are replaced."""


@dataclass(frozen=True)
class ControllerSettings:
    FORMAT: ClassVar[Format] = Format(1)
    pool: str
    purchase: Literal["spot", "spot-with-fallback", "on-demand"]
    fleet_id: str
    group_name: str
    """Empty on Azure, like `fleet_id`."""
    min_slots: int
    max_slots: int
    base_slots: int = 0
    slots_by_type: dict[str, int] = field(default_factory=dict)
    queue_url: Optional[str] = None
    """None for a Dask pool."""
    scheduler_group_name: Optional[str] = None
    tasks_per_slot: float = 1
    idle_seconds: float = 300
    fallback_after_seconds: float = 120
    best_zone_among: tuple[FleetOverride, ...] = ()
    """For `zones: best`, every type in every zone that the pool may use."""
    hand_back_after_seconds: float = 180
    """How long spot must be whole and ready before the on-demand cover goes."""
    boot_seconds: float = 1800
    """A host that is not ready by then has failed."""
    silence_seconds: float = 900
    """A host that has not reported for this long is dead."""
    max_failed_boots: int = 3
    """Rounds of failed boots, for each launch template version, before the pool stops launching."""
    retry_seconds: float = 60
    """The pause after the first such round. It doubles with each."""
    scale_sets: tuple[ScaleSet, ...] = ()
    """On Azure, the preferred first. A base can be replaced only if one of them is regular."""
    knows_deadlines: bool = False
    """False if an earlier release deployed the pool. `tasks submit` reads this and the next three."""
    deadline_seconds: Optional[float] = None
    """From submission. Like the next two, it is for tasks that state none of their own."""
    task_seconds: Optional[float] = None
    checkpoint_seconds: Optional[float] = None
    changeover_seconds: float = CHANGEOVER_SECONDS
    """Until the pool has timed a boot."""
    resume_seconds: float = 60
    """Added to a timed boot, for the launch before it and the task's start after it."""
    look_seconds: float = TIMER_SECONDS

    @property
    def start_up_spread_seconds(self) -> float:
        """How much later one timed run may begin than another. A job must first start its container."""
        return 25 if self.scale_sets else 0
