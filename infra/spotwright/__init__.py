"""Reads a stack file and plans its capacity, offline and without Pulumi, and works with a deployed pool."""

import importlib
from typing import TYPE_CHECKING

from spotwright.config.files import Stack, find_stack
from spotwright.errors import ConfigError, InputError, Problem, SpotwrightError
from spotwright.load import load_stack, plan_stack
from spotwright.plan.model import Plan, PoolPlan, RunnerPlan

if TYPE_CHECKING:
    from spotwright.deployed.task_batch import Batch
    from spotwright.deployed.task_errors import ConflictError, UnfinishedError
    from spotwright.deployed.task_logs import LogLine
    from spotwright.deployed.task_outputs import Fetched
    from spotwright.deployed.task_pool import TaskPool
    from spotwright.deployed.task_slack import DeadlineInfo
    from spotwright.deployed.task_status import BatchInfo, Status, Submission, TaskInfo
    from spotwright_runtime.tasks.cancel import Cancelled, Forgotten
    from spotwright_runtime.tasks.client import Redriven

__all__ = [
    "Batch",
    "BatchInfo",
    "Cancelled",
    "ConfigError",
    "ConflictError",
    "DeadlineInfo",
    "Fetched",
    "Forgotten",
    "InputError",
    "LogLine",
    "Plan",
    "PoolPlan",
    "Problem",
    "Redriven",
    "RunnerPlan",
    "SpotwrightError",
    "Stack",
    "Status",
    "Submission",
    "TaskInfo",
    "TaskPool",
    "UnfinishedError",
    "find_stack",
    "load_stack",
    "plan_stack",
]

# Imported at first use, so that the offline commands start quickly.
_LAZY = {
    "spotwright.deployed.task_batch": ("Batch",),
    "spotwright.deployed.task_errors": ("ConflictError", "UnfinishedError"),
    "spotwright.deployed.task_logs": ("LogLine",),
    "spotwright.deployed.task_outputs": ("Fetched",),
    "spotwright.deployed.task_pool": ("TaskPool",),
    "spotwright.deployed.task_slack": ("DeadlineInfo",),
    "spotwright.deployed.task_status": ("BatchInfo", "Status", "Submission", "TaskInfo"),
    "spotwright_runtime.tasks.cancel": ("Cancelled", "Forgotten"),
    "spotwright_runtime.tasks.client": ("Redriven",),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
