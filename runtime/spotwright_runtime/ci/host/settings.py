"""What a runner's host is told. It travels in user data, so it holds no secret."""

from dataclasses import dataclass, field
from typing import ClassVar, Optional

from spotwright_runtime.ci.settings import Deadlines
from spotwright_runtime.protocol.formats import Format


@dataclass(frozen=True)
class RegistryLogin:
    host: str
    secret: Optional[str] = None
    """A reference to `username:password`. With none, the machine's role signs in to ECR."""


@dataclass(frozen=True)
class RunnerHostSettings:
    FORMAT: ClassVar[Format] = Format(1)
    region: str
    """The stack's own, which has the store and the cache."""
    store_url: str
    bundle_sha256: str
    parameter_prefix: str
    """The host's first registration is at `<prefix>/<instance id>`."""
    gpu: bool = False
    deadlines: Deadlines = field(default_factory=Deadlines)
    least_driver: dict[str, int] = field(default_factory=dict)
    """The first NVIDIA driver branch that knows the GPU, by instance family. `render` fills it in."""
    cloud: str = "aws"
    local_disk_gib: Optional[int] = None
    """The smallest instance store that is worth using. None leaves it alone."""
    packages: tuple[str, ...] = ()
    build_tools: bool = False
    boot_script: str = ""
    env: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    """References, by variable."""
    registries: tuple[RegistryLogin, ...] = ()
    log_prefix: str = ""
    """The host uploads its log to this key, with its instance id at the end. Empty means that it does not."""
    machine_region: str = ""
    """Where the machine and its registrations are, if that is not `region`."""
