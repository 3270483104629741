"""Validates values against a model, words pydantic's complaints for people, and keeps what is valid."""

import copy
import re
import types
import typing
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from spotwright.config.base import Spec, as_text
from spotwright.config.pools import MAX_SLOTS
from spotwright.config.stack import StackConfig
from spotwright.errors import ConfigError, KeyPath, Problem, did_you_mean, nearest

SpecT = TypeVar("SpecT", bound=Spec)

_EXPECTED = {
    "int": ("a whole number", "write digits alone, with no unit"),
    "float": ("a number", "write a number such as 0.8 or 32, with no unit"),
    "finite": ("a number", "write a number such as 0.8 or 32, with no unit"),
    "bool": ("true or false", "write `true` or `false`"),
    "string": ("text", "write one value, in quotes"),
    "tuple": ("a list", "write it in brackets, such as [a, b]"),
    "dict": ("a mapping", "write `name: value` lines, indented under it"),
    "model": ("a mapping", "write `key: value` lines, indented under it"),
}
_BOUNDS = {
    "greater_than": ("gt", "above {}"),
    "greater_than_equal": ("ge", "{} or more"),
    "less_than_equal": ("le", "{} or less"),
    "too_short": ("min_length", "{} or more entries"),
    "too_long": ("max_length", "up to {} entries"),
    "string_too_long": ("max_length", "up to {} characters"),
}
# Words that people bring from other tools.
_KNOWN_AS = {
    "cpu": "vcpus",
    "cpus": "vcpus",
    "ram": "memory_gib",
    "mem": "memory_gib",
    "instance_types": "types",
    "instance_type": "types",
    "base": "on_demand_base",
    "ami": "image",
    "spot": "purchase",
    "max_price": "price_factor",
}
# People paste secrets under these keys, and errors end up in logs and comments.
_MAY_HOLD_SECRETS = {"github", "access", "env", "secrets", "registries", "user_data"}
# Valid values of the same kind, for keys whose absence would cause problems of its own.
_NEUTRAL: dict[str, Any] = {
    "machines": {"vcpus": 2},
    "size": {"max": MAX_SLOTS},
    "work": {"command": ["true"]},
    "dask": {"image": "image"},
    "service": {"image": "image"},
}


def validate(model: type[SpecT], value: SpecT | Mapping[str, Any]) -> SpecT:
    """Raises ConfigError with every problem in `value`."""
    if isinstance(value, model):
        return value
    try:
        return model.model_validate(dict(value) if isinstance(value, Mapping) else value)
    except ValidationError as failure:
        problems = [_problem(model, _written_path(error, value), error) for error in failure.errors()]
    problems = list(map(_without_secret_keys, problems))
    # A misspelt key is one mistake, though it also leaves the right one missing.
    meant = {(*problem.path[:-1], problem.fix) for problem in problems}
    raise ConfigError(p for p in problems if not p.path or (*p.path[:-1], _suggest(p.path[-1])) not in meant)


def _without_secret_keys(problem: Problem) -> Problem:
    """YAML reads `{TOKEN=value}` and `{TOKEN:value}` as one key, so only its first word is kept."""
    for at, key in enumerate(problem.path):
        if not isinstance(key, str) or not _MAY_HOLD_SECRETS.intersection(problem.path[:at]):
            continue
        if found := re.fullmatch(r"([\w.-]*)(?!:\d{1,5}$)[^\w.-].*", key, re.DOTALL):
            short = f"{found[1]}…"
            path = (*problem.path[:at], short, *problem.path[at + 1 :])
            problem = replace(problem, path=path, message=problem.message.replace(key, short))
    return problem


def _suggest(key: str | int) -> str:
    return f"did you mean `{key}`?"


def _written_path(error: ErrorDetails, value: Any) -> KeyPath:
    """The error's path as far as the user wrote it: `size: x` has no `size.min`."""
    path: list[str | int] = []
    for part in (*error["loc"], error.get("ctx", {}).get("at")):
        if part in ("[key]", "", None):
            continue
        if isinstance(value, dict) and part is not None:
            value = value.get(part, {})
        elif isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]
        elif value is not None:
            break
        path.append(typing.cast(str | int, part))
    return tuple(path)


def _problem(model: type[Spec], path: KeyPath, error: ErrorDetails) -> Problem:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "spotwright":
        return Problem(path, context["message"], context["fix"])
    if kind in ("extra_forbidden", "missing"):
        fields = _model_at(model, error["loc"][:-1]).model_fields
        key = str(error["loc"][-1])
        if kind == "missing":
            about = f" {fields[key].description}" if key in fields else ""
            return Problem(path, "is required", f"add `{key}`.{about}")
        allowed = [name for name, field in fields.items() if not field.alias]
        match = _KNOWN_AS[key] if _KNOWN_AS.get(key) in allowed else nearest(key, allowed)
        fix = _suggest(match) if match else "remove it, or check its indentation"
        if key == "regions":
            fix = "only runners use several: list them in `github.regions`, and pin jobs under `repos`"
        return Problem(path, f"unknown key; allowed: {', '.join(allowed)}", fix)
    given = _describe(error["input"], path)
    if kind == "literal_error":
        allowed = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        fix = did_you_mean(str(error["input"]), allowed, "use one of those")
        return Problem(path, f"{given} is not allowed; allowed: {', '.join(allowed)}", fix)
    if kind in _BOUNDS:
        name, template = _BOUNDS[kind]
        bound = template.format(f"{context[name]:g}")
        return Problem(path, f"{given} is not allowed; allowed: {bound}", f"make it {bound}")
    expected, fix = _EXPECTED.get(kind.split("_")[0], (error["msg"], "correct the value"))
    return Problem(path, f"{given} is not allowed; allowed: {expected}", fix)


def _describe(value: Any, path: KeyPath) -> str:
    if isinstance(value, dict | list | tuple):
        return "this mapping" if isinstance(value, dict) else "this list"
    if value is None:
        return "an empty value"
    text = str(as_text(value))
    may_be_secret = _MAY_HOLD_SECRETS.intersection(path)
    return "this value" if may_be_secret or len(text) > 60 or "\n" in text else f"`{text}`"


def _model_at(model: type[Spec], path: KeyPath) -> type[Spec]:
    annotation: Any = model
    for part in path:
        if isinstance(annotation, type) and issubclass(annotation, Spec):
            annotation = annotation.model_fields[str(part)].annotation
        else:
            arguments = typing.get_args(annotation)
            annotation = arguments[1 if typing.get_origin(annotation) is dict else 0]
        while typing.get_origin(annotation) in (typing.Annotated, typing.Union, types.UnionType):
            annotation = typing.get_args(annotation)[0]
    return typing.cast(type[Spec], annotation)


def validate_partly(values: dict[str, Any]) -> tuple[StackConfig, list[Problem], list[KeyPath]]:
    """The config without its bad parts, their problems, and the paths that had to be changed.

    Planning that config finds the remaining problems in the same run.
    """
    problems: list[Problem] = []
    changed: list[KeyPath] = []
    while True:
        try:
            return validate(StackConfig, values), problems, changed
        except ConfigError as error:
            problems += [problem for problem in error.problems if not touches(problem.path, changed)]
            values = copy.deepcopy(values)
            cuts = dict.fromkeys(_cut_point(problem.path, changed) for problem in error.problems)
            for path in cuts:
                _neutralize(values, path)
            changed += cuts


def touches(path: KeyPath, changed: list[KeyPath]) -> bool:
    return any(path[: len(cut)] == cut for cut in changed)


def _cut_point(path: KeyPath, changed: list[KeyPath]) -> KeyPath:
    if path[0] == "repos":
        cut = path
    elif path[0] in ("pools", "runners"):
        cut = path[:2] if path[2:3] == ("cloud",) else path[:3]
    else:
        cut = path[:1]
    while cut in changed and len(cut) > 1:
        cut = cut[:-1]
    return cut


def _neutralize(values: dict[str, Any], path: KeyPath) -> None:
    holder: Any = values
    for part in path[:-1]:
        holder = holder.get(part) if isinstance(holder, dict) else None
    if not isinstance(holder, dict):
        return
    holder.pop(path[-1], None)
    if len(path) == 3 and path[0] != "repos":
        required = ("machines", "size") if path[0] == "pools" else ("machines",)
        holder.update({key: _NEUTRAL[key] for key in required if key not in holder})
        if path[0] == "pools" and path[-1] in _NEUTRAL:
            holder[path[-1]] = _NEUTRAL[str(path[-1])]
