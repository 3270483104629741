"""The base of every config model, and the scalar types that they share."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

# Stands in for a `secure:` value, which only the engine can decrypt.
ENCRYPTED = "[secret]"
# Marks a field where people paste secrets, though they should not. A review never repeats its value.
MAY_HOLD_SECRET = object()
# No stack file holds a NUL by accident. Nor is any of this special in a command, a list or an image's name.
_PLACEHOLDER = "\0output/"


def placeholder(path: Iterable[str | int]) -> str:
    """Stands in for the Output that a program gave at this key, until its value is known."""
    return _PLACEHOLDER + "/".join(map(str, path))


def is_placeholder(text: str | None) -> bool:
    """A check of a value lets this pass, and is run again on the real one."""
    return text is not None and text.startswith(_PLACEHOLDER)


class Spec(BaseModel):
    """Immutable, and strict about unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _read(cls, value: Any) -> Any:
        # A key with no value means "the default". The engine sends it as null, or as "" at the top level.
        value = {} if value is None or value == "" else cls._expand(value)
        if not isinstance(value, dict):
            return value
        return {
            key: item
            for key, item in value.items()
            if key not in cls.model_fields or not (item is None or (isinstance(item, str) and not item))
        }

    @classmethod
    def _expand(cls, value: Any) -> Any:
        """Turns a short form, such as `size: 3`, into the mapping that it stands for."""
        return value


def holds_placeholder(spec: Spec) -> bool:
    return json.dumps(_PLACEHOLDER)[:-1] in json.dumps(spec.model_dump(warnings=False), default=str)


def invalid(message: str, fix: str, *, at: str = "") -> PydanticCustomError:
    """A validator's complaint. `at` names the key to blame when a whole model is being checked."""
    return PydanticCustomError("spotwright", "{message}", {"fix": fix, "at": at, "message": message})


def any_spelling(choices: Any) -> BeforeValidator:
    """Accepts `On-Demand`, `on_demand` and `onDemand` for the literal `on-demand`."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    by_letters = {letters(choice): choice for choice in get_args(choices)}
    return BeforeValidator(
        lambda value: by_letters.get(letters(value), value) if isinstance(value, str) else value
    )


def matching(pattern: str | re.Pattern[str], what: str, fix: str) -> AfterValidator:
    def validate(text: str) -> str:
        if not (re.fullmatch(pattern, text) or is_placeholder(text)):
            raise invalid(f"`{text}` is not {what}", fix)
        return text

    return AfterValidator(validate)


def as_text(value: Any) -> Any:
    """YAML reads unquoted `4200` and `true` as a number and a boolean where people mean text."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise invalid(f"`{as_text(value)}` is not a number", "write a number")
    return value


def one_or_many(value: Any) -> Any:
    if isinstance(value, str) and "," in value:
        raise invalid(f"`{value}` is one piece of text, not a list", f"write it in brackets: [{value}]")
    return [value] if isinstance(value, str) else value


ONE_OR_MANY = BeforeValidator(one_or_many)

Text = Annotated[str, BeforeValidator(as_text)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_refuse_boolean)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_refuse_boolean)]
Amount = Annotated[float, Field(gt=0), BeforeValidator(_refuse_boolean)]

PurchaseName = Literal["spot", "spot-with-fallback", "on-demand"]
Purchase = Annotated[PurchaseName, any_spelling(PurchaseName)]
