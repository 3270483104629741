"""What reaches the controller through its queue. Each is a hint, which may be lost, late or doubled."""

from dataclasses import dataclass
from typing import ClassVar, Optional, Union

from spotwright_runtime.protocol.formats import Format


@dataclass(frozen=True)
class JobSeen:
    """From a signed `workflow_job` delivery."""

    FORMAT: ClassVar[Format] = Format(1)
    action: str
    installation_id: int
    repo: str
    job_id: int
    run_id: int
    attempt: int
    name: str
    labels: tuple[str, ...]
    runner_name: Optional[str] = None
    conclusion: Optional[str] = None
    deployment: bool = False


@dataclass(frozen=True)
class RunEnded:
    """From a signed `workflow_run` delivery."""

    FORMAT: ClassVar[Format] = Format(1)
    installation_id: int
    repo: str
    run_id: int
    attempt: int


@dataclass(frozen=True)
class MachineSeen:
    """From EventBridge, about any instance in one of the stack's regions."""

    FORMAT: ClassVar[Format] = Format(1)
    machine_id: str
    at: float
    noticed: bool
    """True for an interruption warning, and false for a change of state."""


Message = Union[JobSeen, RunEnded, MachineSeen]
