"""Lets a spec hold Outputs.

The spec is planned at once, with a placeholder for each Output, and that plan decides which resources exist.
When the Outputs settle it is planned and checked again, with placeholders only for what a preview cannot
know. A resource that uses an Output waits for that second check.
"""

import asyncio
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, Generic, TypeVar

import pulumi
from pulumi.output import Unknown

from pulumi_spotwright._common import DeclarationError, config_errors, warn
from spotwright.config.base import ENCRYPTED, placeholder
from spotwright.errors import ConfigError, KeyPath, Problem, dotted, nearest

PlanT = TypeVar("PlanT")
T = TypeVar("T")

# Patterns of keys. Each also stands for everything under it.
IMAGE = ("image",)
SCRIPT = ("user_data",)
CONTAINER = ("work.image", "dask.image", "service.image")
DATA = ("access.read", "access.write", "access.kms_keys")
POLICIES = ("access.policy_arns",)
REFERENCES = ("access.secrets.*", "access.registries.*", "access.mounts.*")
_READABLE = (*SCRIPT, "access.env.*", "work.command", "service.command")
"""Whoever can read a machine's user data can read these."""
SETTINGS = (*_READABLE, *CONTAINER, *REFERENCES)
_ALLOWED = (*SETTINGS, *IMAGE, *DATA, *POLICIES)


@dataclass(frozen=True)
class _Given:
    path: KeyPath
    output: pulumi.Output[Any]
    label: str
    """Lasts while plain entries come and go beside it."""

    def is_under(self, keys: Iterable[str]) -> bool:
        return _is_under(self.path, keys)


def _is_under(path: KeyPath, keys: Iterable[str]) -> bool:
    text = ".".join(map(str, path))
    return any(fnmatchcase(text, key) or fnmatchcase(text, f"{key}.*") for key in keys)


@dataclass(frozen=True)
class Deferred(Generic[PlanT]):
    """A plan whose spec may have held Outputs."""

    plan: PlanT
    """With a placeholder for each Output."""
    _name: str = ""
    _given: tuple[_Given, ...] = ()
    _checked: pulumi.Output[PlanT] | None = None

    def use(self, keys: Iterable[str], make: Callable[[PlanT], T]) -> T | pulumi.Output[T]:
        """`make` may read the Outputs under `keys`. The result depends on those, and on no other."""
        used = [each.output for each in self._given if each.is_under(keys)]
        return self._after(used).apply(make) if used else make(self.plan)

    def known(self, keys: Iterable[str]) -> PlanT | pulumi.Output[PlanT]:
        return self.use(keys, lambda plan: plan)

    def changed(self, change: Callable[[PlanT], PlanT]) -> "Deferred[PlanT]":
        """A plan that follows from this one, and waits for the same Outputs."""
        checked = None if self._checked is None else self._checked.apply(change)
        return replace(self, plan=change(self.plan), _checked=checked)

    def named(self, texts: Iterable[str], name: Callable[[str], str]) -> dict[str, pulumi.Input[str]]:
        """For values that get a resource each. A plain one is named by `name`, an Output by its place."""
        texts = list(texts)
        by_text = {placeholder(each.path): each for each in self._given}
        plain = [text for text in texts if text not in by_text]
        found: dict[str, pulumi.Input[str]] = {name(text): text for text in plain}
        distinct: dict[int, _Given] = {}
        for text in sorted(by_text.keys() & texts):
            distinct.setdefault(id(by_text[text].output), by_text[text])
        seen = set(map(name, plain))

        def once(given: _Given, value: str) -> str:
            # Two resources would own one grant, and deleting either would revoke it.
            if name(value) in seen:
                fix = "give it once, or use one Output for both"
                raise DeclarationError([Problem((self._name, *given.path), "repeats another entry", fix)])
            seen.add(name(value))
            return value

        def value_of(given: _Given) -> pulumi.Output[str]:
            checked: pulumi.Output[Any] = self._after([given.output]).apply(lambda _plan: given.output)
            return checked.apply(lambda value: once(given, value))

        return found | {f"output.{each.label}": value_of(each) for each in distinct.values()}

    def _after(self, outputs: list[pulumi.Output[Any]]) -> pulumi.Output[PlanT]:
        checked = self._checked
        assert checked is not None
        return pulumi.Output.all(*outputs).apply(lambda _values: checked)


class SpecOutputs:
    """Takes the Outputs out of a spec. Raises ConfigError for any under a key that cannot wait."""

    def __init__(self, written: Any) -> None:
        self._written = written
        self._given: list[_Given] = []
        places: Counter[KeyPath] = Counter()

        def take(path: KeyPath, value: Any) -> str:
            entry = path[:3] if path[2:3] and isinstance(path[2], str) else (*path[:2], places[path[:2]])
            places[path[:2]] += 1
            # `from_input` would copy an Output, and one that is given twice must be seen to be the same.
            output = value if isinstance(value, pulumi.Output) else pulumi.Output.from_input(value)
            self._given.append(_Given(path, output, ".".join(map(str, entry[1:]))))
            return placeholder(path)

        self.spec = _replaced(written, take)
        if refused := [_too_late(each.path) for each in self._given if not _may_wait(each.path)]:
            raise ConfigError(refused)

    def defer(
        self,
        name: str,
        plan: PlanT,
        check: Callable[[Any], tuple[PlanT, Iterable[Problem]]],
        component: pulumi.Resource,
    ) -> Deferred[PlanT]:
        """`plan` is that of `self.spec`. `check` plans the spec again, and returns what is new to warn of."""
        if not self._given:
            return Deferred(plan)

        async def checked() -> PlanT:
            settled = await asyncio.gather(*(_settled(each.output) for each in self._given))
            values = {each.path: value for each, (value, _) in zip(self._given, settled, strict=True)}
            secret = [each.path for each, (_, hidden) in zip(self._given, settled, strict=True) if hidden]
            hidden = [values[path] for path in secret if isinstance(values[path], str)]

            def known(path: KeyPath, _output: Any) -> Any:
                return placeholder(path) if isinstance(values[path], Unknown) else values[path]

            try:
                with config_errors(name):
                    if problems := [p for path in values for p in _unusable(path, values[path], secret)]:
                        raise ConfigError(problems)
                    final, warnings = check(_replaced(self._written, known))
            except DeclarationError as error:
                raise DeclarationError(_without(hidden, error.problems)) from None
            warn(_without(hidden, warnings), component)
            return final

        # From a coroutine, so that it is known in a preview and brings no dependency or secrecy with it.
        return Deferred(plan, name, tuple(self._given), pulumi.Output.from_input(checked()))


def _replaced(value: Any, swap: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    if isinstance(value, pulumi.Output) or inspect.isawaitable(value):
        return swap(path, value)
    if isinstance(value, Mapping):
        return {key: _replaced(item, swap, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replaced(item, swap, (*path, index)) for index, item in enumerate(value)]
    return value


async def _settled(output: pulumi.Output[Any]) -> tuple[Any, bool]:
    """Its value, and whether it is secret."""
    value = await output.future() if await output.is_known() else pulumi.UNKNOWN
    return value, await output.is_secret()


def _may_wait(path: KeyPath) -> bool:
    return _is_under(path, _ALLOWED) and not _is_under(path, ["access.mounts.*.read_only"])


def _too_late(path: KeyPath) -> Problem:
    holds = any(key.startswith(f"{dotted(path)}.") for key in _ALLOWED)
    if holds or not path:
        message = "is an Output of a whole mapping, whose keys are needed at once"
        return Problem(path or ("spec",), message, "write the mapping itself, with Outputs as its values")
    keys = {key.removesuffix(".*") for key in _ALLOWED}
    for written in {dotted(path[:1]), dotted(path[:2])} - keys:
        if meant := nearest(written, keys, cutoff=0.88):
            return Problem(path, "is not a key that takes an Output", f"did you mean `{meant}`?")
    message = "cannot be an Output, because it is needed to plan the resources"
    fix = "give a plain value; Outputs are for images, commands, `user_data` and the references in `access`"
    return Problem(path, message, fix)


def _unusable(path: KeyPath, value: Any, secret: list[KeyPath]) -> Iterable[Problem]:
    if path in secret and _is_under(path, _READABLE):
        fix = "put the value in a secret store, and its reference under `access.secrets`; "
        fix += "or wrap it in `pulumi.Output.unsecret` if it is no secret"
        yield Problem(path, "is a secret Output, and would go into user data, which is not secret", fix)
    elif isinstance(value, Mapping | list | tuple):
        fix = "write the list or the mapping itself, with an Output for each entry"
        yield Problem(path, "is an Output of several values; allowed: an Output of one", fix)
    elif value is None or (value == "" and not _is_under(path, ("access.env", "*.command"))):
        # Written plainly it would mean the default, but the first plan has counted on a value.
        yield Problem(path, "is an Output with no value", "give it one, or leave the key out")


def _without(secrets: list[str], problems: Iterable[Problem]) -> list[Problem]:
    found = list(problems)
    for text in filter(None, secrets):
        found = [
            replace(p, message=p.message.replace(text, ENCRYPTED), fix=p.fix.replace(text, ENCRYPTED))
            for p in found
        ]
    return found
