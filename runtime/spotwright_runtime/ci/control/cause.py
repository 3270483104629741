"""Why jobs wait, as their author is told."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "unread",
    "refused",
    "registration",
    "quota",
    "configuration",
    "capacity",
    "outage",
    "cap",
    "launching",
    "booting",
    "boot-failed",
]


@dataclass(frozen=True)
class Cause:
    kind: Kind
    what: str
    """Whole sentences, as is `fix`, with keys and names in backticks."""
    fix: str = ""
    lasting: bool = False
    """Waiting will not cure it."""
    said: str = ""
    """GitHub's or a host's own words. They are not trusted, so escape them."""
