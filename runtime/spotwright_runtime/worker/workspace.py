"""An attempt's files. The task sees only `shared`, and nothing in there is trusted."""

import shutil
import subprocess
from pathlib import Path

from spotwright_runtime.tasks.task import payload_bytes


class Workspace:
    def __init__(self, root: Path) -> None:
        self.private = root
        self.shared = root / "task"
        self.payload = self.shared / "payload"
        self.checkpoint = self.shared / "checkpoint"
        self.ready = self.shared / "ready"
        self.request = self.shared / "checkpoint-request"
        self.progress = self.shared / "progress"
        self.output = self.shared / "output"
        self.scratch = self.shared / "scratch"

    def create(self, payload: str) -> None:
        # A container may run as any user, so its folders are open to all. The closed one above them, which
        # is not mounted, keeps the host's other users out.
        self.private.mkdir(mode=0o700, parents=True)
        for folder in (self.shared, self.output, self.scratch):
            folder.mkdir()
            folder.chmod(0o777)
        self.write(self.payload, payload_bytes(payload))

    def write(self, target: Path, data: bytes) -> None:
        source = self.private / "unfinished"
        source.write_bytes(data)
        self.hand_in(source, target)

    def hand_in(self, source: Path, target: Path) -> None:
        """A rename replaces a link that the task left at `target`, where a write would follow it."""
        source.chmod(0o644)
        source.replace(target)

    def variables(self) -> dict[str, str]:
        return {
            "SPOTWRIGHT_PAYLOAD": str(self.payload),
            "SPOTWRIGHT_CHECKPOINT": str(self.checkpoint),
            "SPOTWRIGHT_CHECKPOINT_REQUEST": str(self.request),
            "SPOTWRIGHT_READY": str(self.ready),
            "SPOTWRIGHT_PROGRESS": str(self.progress),
            "SPOTWRIGHT_OUTPUT": str(self.output),
            "SPOTWRIGHT_SCRATCH": str(self.scratch),
        }

    def keep_only_checkpoint(self) -> None:
        for folder in (self.scratch, self.output):
            remove_tree(folder)

    def remove(self) -> None:
        remove_tree(self.private)


def remove_tree(folder: Path) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except RecursionError:  # A task may nest folders deeper than Python can follow.
        subprocess.run(["rm", "-rf", "--", folder], check=False)
