"""A local cloud in one folder: an emulator, Pulumi's state, and the engine run against both."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from rich.console import Console

from spotwright import find_stack, load_stack, plan_stack
from spotwright.clouds import CLOUDS
from spotwright_sandbox.emulator.process import Emulator
from spotwright_sandbox.engine import plugin_home
from spotwright_sandbox.engine.account import (
    Named,
    named_elsewhere,
    named_in_plan,
    named_in_text,
    provide_stand_ins,
)
from spotwright_sandbox.engine.environment import ACCESS_KEY, SECRET_KEY, engine_environment
from spotwright_sandbox.engine.project import own_program, write_project
from spotwright_sandbox.engine.result import Result, read_result
from spotwright_sandbox.errors import EngineError, SandboxError
from spotwright_sandbox.plugins.azure.record import Record
from spotwright_sandbox.resource_manager.local_azure import LocalAzure
from spotwright_sandbox.settings import Settings
from spotwright_sandbox.tools.child_process import run_supervised
from spotwright_sandbox.tools.pulumi_engine import find_engine

_MARKER = ".spotwright-sandbox"
# Under the real plugin each fleet's deletion waits five minutes, and the engine's default would queue them.
_PARALLEL = "32"
_POOL_TYPES = {f"spotwright:{cloud}:Pool" for cloud in CLOUDS}


@dataclass(frozen=True)
class Target:
    """A stack file and the program to run on it."""

    name: str
    path: Path
    clouds: frozenset[str]
    project_dir: Path | None = None
    program: Path | None = None
    aws_region: str | None = None
    named: Named = field(default_factory=Named)
    planned: bool = True
    """False if the program declares its pools itself, and the stack file has none."""
    azure_storage: bool = True
    """False if it is known to need no Azurite."""
    elsewhere: dict[str, Named] = field(default_factory=dict)

    @classmethod
    def checked(cls, stack: str | Path) -> Self:
        """Refuses a bad file or a missing extra, before anything is installed or started."""
        path = find_stack(str(stack))
        loaded = load_stack(path)
        config = loaded.config
        plan = plan_stack(loaded)
        named = named_in_plan(config.network, plan)
        clouds: frozenset[str] = frozenset(config.clouds)
        program = own_program(loaded.project_dir) if loaded.project_dir and not clouds else None
        if program:
            # With no region in the file, it makes its own providers, for either cloud.
            with_region = [cloud for cloud in CLOUDS if config.region(cloud)]
            clouds = frozenset(with_region) or plugin_home.installed_clouds()
            sources = [path, *([program] if program.is_file() else sorted(program.glob("*.py")))]
            named = named_in_text(each.read_text("utf-8", "replace") for each in sources)
        plugin_home.require_extras(clouds)
        region = config.aws_region if "aws" in clouds else None
        stores = bool(program) or any(
            pool.cloud == "azure" and pool.spec.runs_runtime for pool in plan.pools.values()
        )
        where = loaded.name, path.resolve(), clouds, loaded.project_dir
        return cls(*where, None, region, named, not program, stores, named_elsewhere(plan))

    @classmethod
    def unchecked(cls, path: Path, program: Path | None = None) -> Self:
        """Leaves the file to the engine. `program` is a folder with any Pulumi program in Python."""
        name = path.stem.removeprefix("Pulumi.")
        return cls(name, path.resolve(), plugin_home.installed_clouds(), program=program)


StackLike = str | Path | Target


class Sandbox:
    """Sandboxes in different folders share only the tool cache, and can run side by side.

    The emulator ends with the process that last used it, unless that process calls `detach`.
    """

    def __init__(
        self,
        directory: Path,
        *,
        settings: Settings | None = None,
        console: Console | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> None:
        self.directory = directory.resolve()
        self._settings = settings or Settings.from_environment()
        self._console = console or Console(stderr=True)
        self._on_output = on_output
        self._emulator = Emulator(self.directory)
        self._lock = FileLock(self.directory / _MARKER, timeout=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.down()

    def up(self, stack: StackLike, *, arguments: Sequence[str] = ()) -> Result:
        """`arguments` go to the engine as they are, here and in the other operations."""
        return self._operate(stack, ["up", "--yes", "--skip-preview", *arguments])

    def preview(self, stack: StackLike, *, arguments: Sequence[str] = ()) -> Result:
        return self._operate(stack, ["preview", *arguments])

    def refresh(self, stack: StackLike, *, arguments: Sequence[str] = ()) -> Result:
        return self._operate(stack, ["refresh", "--yes", "--skip-preview", *arguments])

    def destroy(self, stack: StackLike, *, arguments: Sequence[str] = ()) -> Result:
        return self._operate(stack, ["destroy", "--yes", "--skip-preview", *arguments])

    def start(self) -> None:
        """Starts the emulator, if it is not running."""
        with self.reserved():
            if not self._emulator.endpoint:
                self._clear()  # state from an emulator that has ended describes nothing
            self._emulator.start()

    def detach(self) -> None:
        """Lets the emulator run on after this process, until `down`."""
        self._emulator.detach()

    def down(self) -> bool:
        """Ends the emulator and drops all state. Returns whether there was a sandbox."""
        if not (self.directory / _MARKER).exists():
            return False
        with self.reserved():
            self._emulator.stop()
            shutil.rmtree(self.directory)
        return True

    @property
    def is_up(self) -> bool:
        return self._emulator.endpoint is not None

    @property
    def endpoint(self) -> str:
        if endpoint := self._emulator.endpoint:
            return endpoint
        raise SandboxError(f"No sandbox is up in {self.directory}. Start one: spotwright sandbox up")

    @property
    def aws_regions(self) -> list[str]:
        """The regions of the checked stacks that have run here."""
        return sorted(path.name for path in self.directory.glob("regions/*"))

    @property
    def runner_regions(self) -> list[str]:
        """The others in which those stacks have or had runners."""
        return sorted({path.name for path in self.directory.glob("regions/*/*")} - set(self.aws_regions))

    @property
    def azure(self) -> Record:
        """What the Azure stand-in has accepted."""
        return Record(self.directory / plugin_home.AZURE_RECORD)

    @property
    def local_azure(self) -> LocalAzure:
        """Its Azurite and its Resource Manager."""
        return LocalAzure(self.directory, lambda: self.endpoint)

    def outputs(self, stack: StackLike) -> dict[str, Any]:
        """What the stack's last `up` exported, with `pools` even if the program does not export them."""
        pools = self.pools(stack)
        return self.exports(stack) | ({"pools": pools} if pools else {})

    def exports(self, stack: StackLike) -> dict[str, Any]:
        """As `pulumi stack output` would give them. It reads the state file, and does not run the engine."""
        (root,) = (each for each in self._resources(stack) if each["type"] == "pulumi:pulumi:Stack")
        return dict(root.get("outputs") or {})

    def pools(self, stack: StackLike) -> dict[str, Any]:
        """Each pool's outputs, by the name that it is exported under, or else by its own."""
        exported = self.exports(stack).get("pools")
        entries = exported.items() if isinstance(exported, dict) else ()
        pools = {name: each for name, each in entries if isinstance(each, dict) and "cloud" in each}
        declared = {
            each["urn"].rpartition("::")[2]: each["outputs"]
            for each in self._resources(stack)
            if each["type"] in _POOL_TYPES and each.get("outputs") and each["outputs"] not in pools.values()
        }
        return declared | pools

    def _resources(self, stack: StackLike) -> list[dict[str, Any]]:
        name = stack.name if isinstance(stack, Target) else Path(stack).name
        name = re.sub(r"^(?:Pulumi\.)?(.*)\.ya?ml$", r"\1", name)
        states = self.directory.glob(f"state/.pulumi/stacks/*/{_engine_name(name)}.json")
        for state in states if self.is_up else ():
            latest = json.loads(state.read_bytes())["checkpoint"].get("latest") or {}
            if resources := latest.get("resources"):
                return list(resources)
        raise SandboxError(
            f"Stack `{name}` is not up in {self.directory}. Deploy it: spotwright sandbox up {stack}"
        )

    def client(self, service: str, region: str) -> Any:
        """A boto3 client on the emulator, whatever profile or proxy the shell names."""
        import botocore.config
        import botocore.session

        # Fixed values, so that neither the shell nor ~/.aws is read for them.
        fixed = {
            "profile": None,
            "config_file": os.devnull,
            "credentials_file": os.devnull,
            "defaults_mode": "legacy",
        }
        session = botocore.session.Session({name: (None, None, value, None) for name, value in fixed.items()})
        return session.create_client(
            service,
            region_name=region,
            endpoint_url=self.endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=botocore.config.Config(proxies={}, use_fips_endpoint=False),
        )

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keeps other commands out of this sandbox."""
        # `down` deletes the folder, so it must never adopt one that holds something else.
        holds_something = self.directory.is_file() or any(self.directory.glob("*"))
        if holds_something and not (self.directory / _MARKER).exists():
            raise SandboxError(
                f"{self.directory} holds other files. Set SPOTWRIGHT_SANDBOX_DIR to a new or empty folder."
            )
        self.directory.mkdir(parents=True, exist_ok=True)
        (self.directory / _MARKER).touch()
        try:
            self._lock.acquire()
        except Timeout:
            raise self._in_use() from None
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Keeps out the commands that reserve this sandbox, but not others that share it."""
        with (self.directory / _MARKER).open() as marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._in_use() from None
            yield

    def _in_use(self) -> SandboxError:
        return SandboxError(
            f"Another command is using the sandbox in {self.directory}. Wait, or stop it with Ctrl-C."
        )

    def _clear(self) -> None:
        for path in self.directory.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name != _MARKER:
                path.unlink()

    def _operate(self, stack: StackLike, command: list[str]) -> Result:
        target = stack if isinstance(stack, Target) else Target.checked(stack)
        name = _engine_name(target.name)
        with self.reserved():
            engine = find_engine(self._settings, self._console)
            self.start()
            if "aws" in target.clouds:
                plugin_home.provide_aws(self.directory, engine, self._settings, self._console)
            stand_ins: tuple[str, ...] = ()
            if target.aws_region:
                stand_ins = provide_stand_ins(self.endpoint, target.aws_region, target.named)
                home = self.directory / "regions" / target.aws_region
                home.mkdir(parents=True, exist_ok=True)
                for region, named in target.elsewhere.items():
                    stand_ins += provide_stand_ins(self.endpoint, region, named)
                    (home / region).touch()
            if "azure" in target.clouds:
                self.local_azure.prepare(self._settings, self._console, storage=target.azure_storage)
                plugin_home.provide_azure(self.directory, self.endpoint)
            project = self.directory / "project"
            is_new = not (project / f"Pulumi.{name}.yaml").exists()
            write_project(project, name, target.path, target.project_dir, target.program)
            environment = engine_environment(self.directory, self.endpoint, target.path)

            def pulumi(arguments: list[str], on_line: Callable[[str], None] | None) -> str:
                line = [str(engine), "--non-interactive", "--color=never", *arguments]
                status, text = run_supervised(line, project, environment, on_line)
                if status:
                    said = "Its errors are above." if on_line else text
                    said += "".join(f"\nThe sandbox made up {each}." for each in stand_ins)
                    raise EngineError(f"`pulumi {arguments[0]}` failed for {target.path}. {said}", text)
                return text

            if is_new:
                pulumi(["stack", "select", "--create", name], None)
            events = self.directory / "events.jsonl"
            options = [
                "--stack",
                name,
                "--parallel",
                _PARALLEL,
                "--suppress-progress",
                "--event-log",
                str(events),
            ]
            result = read_result(events, pulumi([*command, *options], self._on_output))
            return replace(result, stand_ins=stand_ins)


def _engine_name(stack_name: str) -> str:
    return re.sub(r"[^\w.-]", "-", stack_name, flags=re.ASCII)
