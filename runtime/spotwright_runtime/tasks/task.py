"""A task, and the queue message that stands for it."""

import hashlib
import json
import math
import re
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Optional

from spotwright_runtime.protocol.deadline_index import Deadline
from spotwright_runtime.protocol.formats import Format

MAX_PAYLOAD_BYTES = 1024 * 1024
_MAX_INLINE_BYTES = 8 * 1024  # Fits Azure's 64 KB however its XML escapes it.
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_MARK = "spotwright"
LONGEST_SECONDS = 366 * 86_400
_DUE_TIMES = range(10**9, 10**10)  # Ten digits, which a duration or a time in milliseconds does not have.


class TaskError(ValueError):
    """A task or a message that cannot be used. The text says why."""


def check_id(task_id: Any) -> str:
    if not isinstance(task_id, str) or not _ID.fullmatch(task_id):
        raise TaskError(
            f"{task_id!r:.140} is not a task id: use up to 128 letters, digits and `._-`, "
            "starting with a letter or a digit"
        )
    return task_id


def check_timeout(seconds: Any) -> Optional[float]:
    if seconds is None:
        return None
    if not is_number(seconds) or not 0 < seconds <= LONGEST_SECONDS:
        raise TaskError(f"{seconds!r:.40} is not a time-out: give a number of seconds above 0, up to a year")
    return float(seconds)


def new_deadline(due_at: Any, length_seconds: Any, checkpoints: Any = False) -> Deadline:
    """Rounds to whole seconds, on the safe side."""
    if not is_number(due_at) or not _DUE_TIMES.start <= due_at < _DUE_TIMES.stop:
        raise TaskError(f"{due_at!r:.40} is not a due time: give seconds since the epoch")
    if not is_number(length_seconds) or not 0 < length_seconds <= LONGEST_SECONDS:
        raise TaskError(
            f"{length_seconds!r:.40} is not a task's length: give a number of seconds above 0, up to a year"
        )
    if not isinstance(checkpoints, bool):
        raise TaskError(f"{checkpoints!r:.40} does not say whether the task checkpoints: give true or false")
    return Deadline(math.floor(due_at), math.ceil(length_seconds), checkpoints)


def _read_deadline(fields: Any) -> Optional[Deadline]:
    if fields is None:
        return None
    if not isinstance(fields, dict):
        raise TaskError(
            f"{fields!r:.40} is not a deadline: give an object with `due_at` and `length_seconds`"
        )
    return new_deadline(fields.get("due_at"), fields.get("length_seconds"), fields.get("checkpoints", False))


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def payload_bytes(payload: str) -> bytes:
    return payload.encode("utf-8", "surrogatepass")


def _digest(text: str) -> str:
    return hashlib.sha256(payload_bytes(text)).hexdigest()[:32]


@dataclass(frozen=True)
class Task:
    id: str
    payload: str
    """Text, which the task gets in a file."""
    timeout_seconds: Optional[float] = None
    """For each attempt, in place of the pool's. Give it to both the task's Record and its Envelope."""
    deadline: Optional[Deadline] = None
    """It travels as the time-out does, and is also entered in the index of deadlines."""


def new_task(
    payload: str,
    task_id: Optional[str] = None,
    timeout_seconds: Optional[float] = None,
    deadline: Optional[Deadline] = None,
) -> Task:
    """With no id the payload's hash is the id, so submitting the same work twice runs it once."""
    size = len(payload_bytes(payload))
    if size > MAX_PAYLOAD_BYTES:
        raise TaskError(
            f"the payload has {size:,} bytes and the most is {MAX_PAYLOAD_BYTES:,}: "
            "put the data in a bucket and submit its address"
        )
    task_id = _digest(payload) if task_id is None else check_id(task_id)
    return Task(task_id, payload, check_timeout(timeout_seconds), deadline)


@dataclass(frozen=True)
class Envelope:
    FORMAT: ClassVar[Format] = Format(1)
    id: str
    payload: Optional[str] = None
    """None if only the task's record holds it."""
    released: Optional[str] = None
    """The token of an owner that gave the task up, but could not write that to the record."""
    timeout_seconds: Optional[float] = None
    """Counts if the record has none. A host of the first release drops the record's."""
    first_sent_at: Optional[float] = None
    """In a worker's copy of a message: when the original was sent."""
    deadline: Optional[Deadline] = None
    """Counts if the record has none, like the time-out."""

    @property
    def inline(self) -> bool:
        """Whether the body carries the payload."""
        return self.payload is not None and len(json.dumps(self.payload)) <= _MAX_INLINE_BYTES

    def body(self, **more: Any) -> str:
        fields = {_MARK: self.FORMAT.version, "id": self.id, **more}
        for name in ("released", "timeout_seconds", "first_sent_at"):
            if value := getattr(self, name):
                fields[name] = value
        if self.deadline:
            fields["deadline"] = asdict(self.deadline)
        if self.inline:
            fields["payload"] = self.payload
        return json.dumps(fields, separators=(",", ":"))


def raw_id(message_id: str) -> str:
    """The id of a task that came with none. Equal bodies that were sent twice are two tasks."""
    return message_id if _ID.fullmatch(message_id) else _digest(message_id)


def read_message(body: str, message_id: str) -> Envelope:
    """Any body that is not an envelope is itself the payload. Raises TaskError for a bad envelope."""
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or _MARK not in fields:
        return Envelope(raw_id(message_id), body)
    if not Envelope.FORMAT.reads(fields[_MARK]):
        raise TaskError(f"the envelope {Envelope.FORMAT.mismatch(fields[_MARK])}")
    payload, released = fields.get("payload"), fields.get("released")
    if "payload" in fields and not isinstance(payload, str):
        payload = json.dumps(payload, separators=(",", ":"), ensure_ascii=False)
    return Envelope(
        check_id(fields.get("id")),
        payload,
        released if isinstance(released, str) else None,
        check_timeout(fields.get("timeout_seconds")),
        fields["first_sent_at"] if is_number(fields.get("first_sent_at")) else None,
        _read_deadline(fields.get("deadline")),
    )
