"""What a host is told at boot. It travels in user data, so it holds no secret."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, Optional

from spotwright_runtime.protocol.formats import Format

TASKS_MEMORY_SHARE = 0.9  # The rest keeps the worker alive when every task is at its cap.


@dataclass(frozen=True)
class Registry:
    """A private container registry. With no `secret`, it is ECR or ACR and the host's identity signs in."""

    host: str
    secret: Optional[str] = None
    """Where `username:password`, or JSON with those two keys, is kept."""


@dataclass(frozen=True)
class Mount:
    path: str
    """The same on the host and in a container."""
    source: str
    """An NFS server's `host:/export`, or a folder that the boot script has mounted."""
    read_only: bool = False


@dataclass(frozen=True)
class SlotLimits:
    """What every one of the pool's types can give a task."""

    cpus: int
    memory_bytes: int


@dataclass(frozen=True)
class WorkSettings:
    queue_url: str
    dead_letter_queue_url: str
    max_attempts: int = 3
    max_lost: int = 10
    lease_seconds: float = 120
    checkpoint_seconds: Optional[float] = None
    timeout_seconds: Optional[float] = None
    memory_gib: Optional[float] = None
    """For each task. None means the slot's limit, or else an equal share of the host."""
    retry_seconds: float = 10
    """The wait after a task's first failure. It doubles with each further one."""
    no_retry_exit_codes: tuple[int, ...] = ()
    deadline_seconds: Optional[float] = None
    """A task that was sent straight to the queue is due this long afterwards."""
    task_seconds: Optional[float] = None
    """Its stated length. None in a pool with no deadline, where a new estimate must replace no host."""


@dataclass(frozen=True)
class DaskSettings:
    scheduler_address: str
    """The scheduler's private IP address."""
    port: int = 8786
    dashboard_port: int = 8787


@dataclass(frozen=True)
class HostSettings:
    FORMAT: ClassVar[Format] = Format(1)
    pool: str
    cloud: Literal["aws", "azure"]
    region: str
    duty: Literal["work", "service", "dask-scheduler", "dask-worker"]
    store_url: str
    """`s3://BUCKET`, or the https URL of a blob container."""
    bundle_sha256: str
    """The runtime, which the store holds as `bundles/<sha256>.zip`."""
    image: Optional[str] = None
    """The container. None runs `command` as a plain process."""
    command: tuple[str, ...] = ()
    slots_by_type: dict[str, int] = field(default_factory=dict)
    """A type that is not listed has one slot."""
    gpu: bool = False
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    """By variable: the ARN of a secret or parameter, or the resource id of a Key Vault secret."""
    registries: tuple[Registry, ...] = ()
    submits_to: dict[str, str] = field(default_factory=dict)
    """Queue URLs, by pool."""
    client_id: Optional[str] = None
    """Azure: the user-assigned identity."""
    telemetry_url: Optional[str] = None
    """Azure: the stream in Azure Monitor that takes the host's health."""
    work: Optional[WorkSettings] = None
    dask: Optional[DaskSettings] = None
    mounts: tuple[Mount, ...] = ()
    local_disk_gib: Optional[int] = None
    """What each slot needs of the local disk. None leaves scratch on the root disk."""
    slot_limits: Optional[SlotLimits] = None
