"""What a plan holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from spotwright.catalog.gpus import has_amd_gpu
from spotwright.catalog.machine import Arch, MachineType
from spotwright.clouds import Cloud
from spotwright.config.base import PurchaseName
from spotwright.config.ci import GitHubSpec, RunnerSpec
from spotwright.config.pools import PoolSpec
from spotwright.config.stack import RuleSetting, Waiver
from spotwright.errors import Problem
from spotwright.prices.book import PriceBook
from spotwright_runtime.protocol.repo_policy import RepoRules


@dataclass(frozen=True, slots=True)
class Slot:
    """The room that one task gets."""

    vcpus: int = 0
    memory_gib: float = 0
    gpus: float = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Use:
    """What the chosen types are for."""

    may_be_spot: bool = True
    """Now, or after an edit that should change no type."""
    buys_spot: bool = False
    may_fall_back: bool = False
    """Likewise: whether any of its spot machines may give way to on-demand ones."""
    default_image: bool = True
    nvidia_only: bool = False
    """A machine with a GPU takes work only after a CUDA call."""
    fixed_address: bool = False
    """The first type decides the zone of a network interface, which another order would replace."""
    slots: int | None = None
    """The most that the pool will hold, or None where a machine is always one slot."""
    zones: tuple[str, ...] = ()
    """The only zones that may be used. Empty means any."""
    local_disk_gib: int | None = None
    """What each slot needs of a local disk."""
    version: int = 1
    """The stack's `spotwright:version`."""


@dataclass(frozen=True, slots=True)
class Choice:
    """A type that may be launched."""

    machine: MachineType
    weight: int
    zones: tuple[str, ...] | None
    """The zones that offer it, or None if there is no telling."""
    known: bool = True
    """False if the catalog lacks it, so that its hardware is a guess from its name."""

    @property
    def name(self) -> str:
        return self.machine.name

    def offered_in(self, zone: str) -> bool:
        return self.zones is None or zone in self.zones


@dataclass(frozen=True, slots=True)
class Rejection:
    filter: str
    reason: str


@dataclass(frozen=True)
class Selection:
    """The types in order of preference, and why each of the others was left out."""

    choices: tuple[Choice, ...]
    rejected: Mapping[str, Rejection]
    slot: Slot
    warnings: tuple[Problem, ...] = ()

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(choice.name for choice in self.choices)

    @property
    def arch(self) -> Arch:
        return self.choices[0].machine.arch

    @property
    def has_gpu(self) -> bool:
        return any(choice.machine.gpus for choice in self.choices)

    @property
    def has_nvidia_gpu(self) -> bool:
        """Whether the hosts of an AWS runner can be checked with CUDA."""
        return any(choice.machine.gpus and not has_amd_gpu("aws", choice.name) for choice in self.choices)

    def placements(self, zones: tuple[str, ...]) -> list[tuple[Choice, str]]:
        """Every type in each of these zones that offers it: the spot pools that a fleet can draw on."""
        return [(choice, zone) for choice in self.choices for zone in zones if choice.offered_in(zone)]


@dataclass(frozen=True, slots=True)
class Split:
    """Slots, by how they are bought."""

    spot: int
    on_demand: int

    @property
    def total(self) -> int:
        return self.spot + self.on_demand


@dataclass(frozen=True)
class StackRules:
    """A stack's rule settings and waivers. They go with its plans, for the component that checks one."""

    settings: Mapping[str, RuleSetting] = field(default_factory=dict)
    waivers: Sequence[Waiver] = ()


@dataclass(frozen=True)
class PoolPlan:
    name: str
    spec: PoolSpec
    region: str
    selection: Selection
    zones: tuple[str, ...]
    bids: Mapping[str, float] = field(default_factory=dict)
    """The highest spot price by type, in dollars for one machine-hour. Empty means no cap."""
    scheduler: "PoolPlan | None" = None
    warnings: tuple[Problem, ...] = ()
    book: PriceBook | None = field(default=None, repr=False, compare=False)
    stack_rules: StackRules = field(default_factory=StackRules, repr=False, compare=False)

    @property
    def cloud(self) -> Cloud:
        return self.spec.cloud

    @property
    def purchase(self) -> PurchaseName:
        return self.spec.effective_purchase

    @property
    def refreshes_instances(self) -> bool:
        """Whether AWS itself replaces the machines after an edit, as it does for a service in a group."""
        return self.cloud == "aws" and self.spec.service is not None and self.purchase == "on-demand"

    @property
    def at_min(self) -> Split:
        """What Pulumi declares."""
        size = self.spec.size
        return self.split(max(size.min, size.on_demand_base) if self.spec.managed else size.max)

    @property
    def at_max(self) -> Split:
        return self.split(self.spec.size.max)

    @property
    def fallback_slots(self) -> int:
        """The most slots that on-demand may cover while spot falls short."""
        size = self.spec.size
        return size.max - size.on_demand_base if self.purchase == "spot-with-fallback" else 0

    def overflow(self, slots: int) -> int:
        """Always 0: spot may fill the whole pool. It is here for programs that call it."""
        return 0

    def split(self, slots: int) -> Split:
        on_demand = slots if self.purchase == "on-demand" else min(slots, self.spec.size.on_demand_base)
        return Split(slots - on_demand, on_demand)


@dataclass(frozen=True)
class RunnerPlan:
    cloud: ClassVar[Cloud] = "aws"
    name: str
    spec: RunnerSpec
    region: str
    selection: Selection
    zones: tuple[str, ...]
    book: PriceBook | None = field(default=None, repr=False, compare=False)
    stack_rules: StackRules = field(default_factory=StackRules, repr=False, compare=False)
    elsewhere: Mapping[str, "RunnerPlan"] = field(default_factory=dict)
    """Its plan in each of `github.regions` that offers its types, with that region's image in the spec."""

    @property
    def by_region(self) -> dict[str, "RunnerPlan"]:
        """The home region first."""
        return {self.region: self, **self.elsewhere}


@dataclass(frozen=True)
class Plan:
    pools: Mapping[str, PoolPlan]
    runners: Mapping[str, RunnerPlan]
    repos: RepoRules
    warnings: tuple[Problem, ...] = ()
    stack_rules: StackRules = field(default_factory=StackRules, repr=False, compare=False)
    github: GitHubSpec | None = field(default=None, repr=False, compare=False)

    @property
    def parts(self) -> dict[str, PoolPlan | RunnerPlan]:
        """Everything that launches machines, by its config path."""
        parts: dict[str, PoolPlan | RunnerPlan] = {}
        for name, pool in self.pools.items():
            parts[f"pools.{name}"] = pool
            if pool.scheduler:
                parts[f"pools.{name}.dask.scheduler"] = pool.scheduler
        return parts | {f"runners.{name}": runner for name, runner in self.runners.items()}
