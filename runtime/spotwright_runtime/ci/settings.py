"""What the runner controller is told. Pulumi writes it to a bucket, where its size is no concern."""

import json
from dataclasses import dataclass, field
from typing import ClassVar, Optional

from spotwright_runtime.ci.cache import CacheSettings
from spotwright_runtime.protocol.formats import Format, encode
from spotwright_runtime.protocol.repo_policy import Setting

SETTINGS_KEY = "control/runners.json"
TIMER_SECONDS = 60
HOME = ""
"""Stands for the stack's own region in settings and records, as in those from before there were others."""


@dataclass(frozen=True)
class Placement:
    machine_type: str
    zone: str
    subnet_id: str
    vcpus: int
    region: str = HOME


@dataclass(frozen=True)
class Template:
    id: str
    version: str


@dataclass(frozen=True)
class RunnerSettings:
    template_id: str
    template_version: str
    gpu: bool
    ladder: tuple[Placement, ...]
    """Every type in every zone that offers it, region by region, and the preferred type first."""
    follows_next_name: bool = False
    """Whether this template's hosts heed `Registration.next_name`. An earlier release's do not."""
    max_runners: Optional[int] = None
    templates: dict[str, Template] = field(default_factory=dict)
    """For each region of the ladder but the home region."""

    def template(self, region: str) -> Template:
        return self.templates[region] if region else Template(self.template_id, self.template_version)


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
    FORMAT: ClassVar[Format] = Format(1, also_reads=(2,))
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
    home_region: str = ""
    """Its name. Only `regions` and a policy that pins need it."""
    regions: tuple[str, ...] = ()
    """The others."""

    def name_of(self, region: str) -> str:
        return region or self.home_region


def encode_settings(settings: CiSettings) -> bytes:
    """With regions it is version 2, which a controller that would ignore them and their pins refuses."""
    data = encode(settings)
    return json.dumps({**json.loads(data), "version": 2}).encode() if settings.regions else data
