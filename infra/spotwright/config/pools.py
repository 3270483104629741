"""`pools.<name>`: capacity, and the work that runs on it."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from spotwright.clouds import Cloud
from spotwright.config.access import Access
from spotwright.config.base import (
    MAY_HOLD_SECRET,
    Amount,
    Count,
    PositiveCount,
    Purchase,
    PurchaseName,
    Spec,
    Text,
    any_spelling,
    invalid,
)
from spotwright.config.machines import Image, Machines

MAX_SLOTS = 10_000  # An EC2 Fleet's highest target.

Role = Literal["batch", "coordinator", "serving"]
Allocation = Literal[
    "capacity-optimized",
    "capacity-optimized-prioritized",
    "price-capacity-optimized",
    "diversified",
    "lowest-price",
]
Zones = int | Literal["best"] | tuple[str, ...]


def _read_zones(value: Any) -> Zones:
    if isinstance(value, str) and value.lower() == "best":
        return "best"
    if not isinstance(value, bool) and str(value).isdecimal() and int(value) > 0:
        return int(value)
    if isinstance(value, list | tuple) and value and all(isinstance(zone, str | int) for zone in value):
        return tuple(sorted({str(zone).lower() for zone in value}))
    raise invalid(
        f"`{value}` is not allowed; allowed: a count from 1, a list of zones, or `best`",
        "write a list in brackets, or leave `zones` out to use every zone",
    )


def _read_command(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return shlex.split(value)
    except ValueError as error:
        raise invalid(f"cannot be split into words: {error}", "write it as a list") from None


Command = Annotated[tuple[Text, ...], BeforeValidator(_read_command)]


class Size(Spec):
    """A count of slots. A number alone is both `min` and `max`."""

    min: Count = Field(default=0, description="The least that a managed pool shrinks to.")
    max: Annotated[Count, Field(le=MAX_SLOTS)] = Field(description="The most. A fixed pool always has this.")
    on_demand_base: Count = Field(default=0, description="Slots that are on-demand whatever `purchase` says.")

    @classmethod
    def _expand(cls, value: Any) -> Any:
        return {"min": value, "max": value} if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _within_max(self) -> Self:
        above = [key for key in ("min", "on_demand_base") if getattr(self, key) > self.max]
        if above:
            said = " and ".join(f"`{key}` ({getattr(self, key)})" for key in above)
            raise invalid(
                f"{said} cannot be above `max` ({self.max})", "lower it, or raise `max`", at=above[0]
            )
        return self


class Work(Spec):
    """Tasks from the pool's queue."""

    command: Annotated[Command, Field(min_length=1)] = Field(description="What runs for each task.")
    image: str | None = Field(default=None, description="The container to run it in, pinned by digest.")
    minutes: Amount | None = Field(
        default=None, description="How long a task takes: an estimate, not a limit."
    )
    checkpoint_minutes: Amount | None = Field(
        default=None, description="How often a task saves its progress."
    )
    deadline_hours: Annotated[Amount, Field(le=366 * 24)] | None = Field(
        default=None,
        description="Each task is due this long after it is submitted, and waits for spot while there is "
        "time. It needs `minutes`. By default no deadline.",
    )
    max_attempts: PositiveCount = Field(default=3, description="Failures before a task is dead-lettered.")
    max_lost: PositiveCount | None = Field(
        default=None,
        description="Hosts that may vanish under a task before it is dead-lettered. "
        "By default 10, or twice `max_attempts` if that is more.",
    )
    no_retry_exit_codes: tuple[Annotated[PositiveCount, Field(le=255)], ...] = Field(
        default=(), description="A task that exits with one of these is dead-lettered at once."
    )
    timeout_minutes: Amount | None = Field(
        default=None, description="An attempt that runs longer has failed. By default no limit."
    )
    memory_gib: Amount | None = Field(
        default=None, description="The most for one task. By default 85% of the smallest slot of any type."
    )
    slot_limits: bool = Field(
        default=True,
        description="Whether a task gets the same CPU and memory limits on every type. "
        "If not, it may use every CPU of its host, and an equal share of the memory.",
    )
    keep_days: PositiveCount | None = Field(
        default=None,
        description="How long outputs, records and logs are kept. By default for ever, and logs 30 days.",
    )

    @property
    def effective_max_lost(self) -> int:
        return self.max_lost or max(10, 2 * self.max_attempts)


class Scheduler(Spec):
    """The machine that a Dask cluster cannot lose."""

    machines: Machines = Field(
        default_factory=lambda: Machines(vcpus=2, memory_gib=8),
        description="By default 2 vCPUs and 8 GiB, on the workers' architecture.",
    )
    purchase: Purchase = Field(default="on-demand", description="How the scheduler is bought.")


class Dask(Spec):
    """A Dask cluster whose workers are the pool's machines."""

    image: str = Field(description="The container for the scheduler and the workers, pinned by digest.")
    scheduler: Scheduler = Field(default_factory=Scheduler, description="The scheduler's machine.")


class Service(Spec):
    """One long-lived container on each machine of a fixed pool."""

    image: str = Field(description="The container, pinned by digest.")
    command: Command = Field(default=(), description="By default the image's own.")


class Scaling(Spec):
    """How a managed pool follows its work."""

    tasks_per_slot: Amount = Field(
        default=1, description="Waiting and running tasks that justify one slot. More is slower and cheaper."
    )
    idle_minutes: Amount = Field(default=5, description="How long spare capacity is kept before it goes.")
    fallback_after_minutes: Amount = Field(
        default=2, description="How long spot may fall short before on-demand covers for it."
    )


class PoolSpec(Spec):
    """A pool is managed if it has `work` or `dask`, and fixed otherwise."""

    cloud: Annotated[Cloud, any_spelling(Cloud)] = Field(default="aws", description="Where the pool runs.")
    role: Annotated[Role, any_spelling(Role)] = Field(
        default="batch", description="What losing a machine costs."
    )
    purchase: Purchase | None = Field(
        default=None,
        description="By default `on-demand` unless the role is `batch`; "
        "then `spot-with-fallback` for a managed pool and `spot` for a fixed one.",
    )
    machines: Machines = Field(description="Which machines will do.")
    size: Size = Field(description="How many slots.")
    zones: Annotated[Zones, PlainValidator(_read_zones, json_schema_input_type=Zones)] | None = Field(
        default=None, description="A count, a list, or `best` for one zone. By default every zone."
    )
    allocation: Annotated[Allocation, any_spelling(Allocation)] = Field(
        default="capacity-optimized", description="How the cloud picks among spot pools."
    )
    price_factor: Annotated[Amount, Field(le=1)] | None = Field(
        default=None, description="AWS: caps the bid at this share of the on-demand price. By default no cap."
    )
    on_demand_prices: dict[str, Amount] = Field(
        default={}, description="Dollars an hour by type, in place of the book's and the catalog's."
    )
    image: Image | None = Field(
        default=None, description="By default Ubuntu 24.04, with drivers if there is a GPU."
    )
    user_data: Annotated[str | None, MAY_HOLD_SECRET] = Field(
        default=None, description="A boot script. It is not secret."
    )
    disk_gib: Annotated[PositiveCount, Field(le=16_384)] | None = Field(
        default=None, description="The root disk. By default the image's size with room to work."
    )
    disk_throughput_mibps: Annotated[int, Field(ge=125, le=2_000)] | None = Field(
        default=None, description="AWS: the root disk's speed, in MiB a second. By default 125."
    )
    local_disk: bool = Field(
        default=False,
        description="Whether scratch and Docker go on the machine's local disk. "
        "Only types with enough of it are then used.",
    )
    access: Access = Field(default_factory=Access, description="What the machines may reach.")
    work: Work | None = Field(default=None, description="Makes this a pool of queue workers.")
    dask: Dask | None = Field(default=None, description="Makes this a Dask cluster.")
    service: Service | None = Field(default=None, description="Runs a container on a fixed pool.")
    scaling: Scaling = Field(default_factory=Scaling, description="How a managed pool follows its work.")
    interruption_drill: bool = Field(
        default=False,
        description="AWS: declares a FIS template that reclaims one spot machine.",
    )

    @property
    def runs_runtime(self) -> bool:
        return self.managed or self.service is not None

    @property
    def container_image(self) -> str | None:
        runs = self.work or self.dask or self.service
        return runs.image if runs else None

    @property
    def managed(self) -> bool:
        return self.work is not None or self.dask is not None

    @property
    def effective_purchase(self) -> PurchaseName:
        if self.purchase:
            return self.purchase
        if self.role != "batch":
            return "on-demand"
        return "spot-with-fallback" if self.managed else "spot"
