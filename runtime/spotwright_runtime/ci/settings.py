"""What the runner controller is told. Pulumi writes it to a bucket, where its size is no concern."""

from dataclasses import dataclass
from typing import ClassVar, Optional

from spotwright_runtime.ci.cache import CacheSettings
from spotwright_runtime.protocol.formats import Format
from spotwright_runtime.protocol.repo_policy import Setting

SETTINGS_KEY = "control/runners.json"
TIMER_SECONDS = 60


@dataclass(frozen=True)
class Placement:
    machine_type: str
    zone: str
    subnet_id: str
    vcpus: int
    region: str = ""


@dataclass(frozen=True)
class RunnerSettings:
    template_id: str
    template_version: str
    gpu: bool
    ladder: tuple[Placement, ...]
    """Every type in every zone that offers it, the preferred type first."""
    follows_next_name: bool = False
    """Whether this template's hosts heed `Registration.next_name`. An earlier release's do not."""
    max_runners: Optional[int] = None


@dataclass(frozen=True)
class Deadlines:
    wait_seconds: float = 3600
    """A job with no machine by then is told why. It keeps its place."""
    give_up_seconds: Optional[float] = None
    """Its run is then cancelled. None leaves it to GitHub, which drops a job after a day."""
    spot_wait_seconds: float = 0
    """How long `spot-with-fallback` holds out for spot."""
    boot_seconds: float = 900
    idle_seconds: float = 300
    lifetime_seconds: float = 6.5 * 3600


@dataclass(frozen=True)
class CiSettings:
    FORMAT: ClassVar[Format] = Format(1)
    stack: str
    """As in the label, in lower case."""
    owner_tag: str
    """The value of OWNER_TAG on this deployment's machines. No other deployment has it."""
    app_id: int
    api_url: str
    private_key_arn: str
    table: str
    parameter_prefix: str
    """A host's first registration is at `<prefix>/<instance id>`."""
    runners: dict[str, RunnerSettings]
    repos: tuple[str, ...]
    policy: tuple[Setting, ...]
    """With `repos`, the arguments of RepoRules."""
    deadlines: Deadlines = Deadlines()
    max_runners: Optional[int] = None
    organization: Optional[str] = None
    """Runners register with it, if it is set, and otherwise with their repository."""
    runner_group: Optional[str] = None
    cache: Optional[CacheSettings] = None
