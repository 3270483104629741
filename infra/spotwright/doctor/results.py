"""What a check can say."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "problem", "not-checked"]
Severity = Literal["error", "warning"]


class Unanswered(Exception):
    """The cloud did not answer a question. `permission` is set if that is why."""

    def __init__(self, reason: str, permission: str | None = None, code: str = "") -> None:
        super().__init__(reason)
        self.permission, self.code = permission, code


@dataclass(frozen=True)
class Result:
    cloud: str
    check: str
    subject: str
    status: Status
    message: str
    severity: Severity | None = None
    fix: str | None = None
    permission: str | None = None
    region: str | None = None


@dataclass(frozen=True)
class Check:
    """One question about one thing, and its three answers."""

    cloud: str
    name: str
    subject: str

    def ok(self, message: str) -> Result:
        return Result(self.cloud, self.name, self.subject, "ok", message)

    def problem(self, message: str, fix: str, severity: Severity = "error") -> Result:
        return Result(self.cloud, self.name, self.subject, "problem", message, severity, fix)

    def not_checked(self, why: Unanswered | str) -> Result:
        permission = why.permission if isinstance(why, Unanswered) else None
        fix = f"allow {permission}" if permission else None
        return Result(self.cloud, self.name, self.subject, "not-checked", str(why), None, fix, permission)

    def answer(self, question: Callable[..., Result], *about: Any) -> Result:
        """What `question(self, *about)` finds, or that the cloud did not say."""
        try:
            return question(self, *about)
        except Unanswered as why:
            return self.not_checked(why)


@dataclass
class Diagnosis:
    accounts: dict[str, str] = field(default_factory=dict)
    """By cloud: the account and the regions that were asked."""
    results: list[Result] = field(default_factory=list)
