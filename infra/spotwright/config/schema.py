"""The JSON Schema of a stack file, for editors.

Pydantic describes values as the models hold them. A file may also use short forms and other spellings, so
each part is widened to those. `spotwright check` stays the judge of values.
"""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from spotwright.config.files import NAMESPACE, PROVIDER_KEYS
from spotwright.config.stack import FORMAT_VERSION, StackConfig

Schema = dict[str, Any]

_SECURE = {
    "type": "object",
    "properties": {"secure": {"type": "string"}},
    "required": ["secure"],
    "additionalProperties": False,
}
# `pulumi config set --path` writes some numbers and booleans as text.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[0-9]*\.?[0-9]+$"}
_BOOLEAN_AS_TEXT = {"type": "string", "pattern": "^(true|false)$"}
# Pydantic leaves a bound under its own name when it follows a validator.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
# What these keys' own validators accept besides their type.
_ALSO: dict[str, list[Schema]] = {
    "arch": [{"type": "string", "pattern": "^(amd64|x64|aarch64|arm)$"}],
    "cache": [{"type": "boolean"}, _BOOLEAN_AS_TEXT],
    "cuda_archs": [{"type": "array", "items": {"type": ["string", "number"]}}],
    "regions": [{"type": "array", "items": {"type": "string"}}, {"type": "string"}],
    "zones": [{"type": "string"}],
}


def _any_spelling(choices: list[str]) -> Schema:
    def letters(choice: str) -> str:
        return "[-_ ]?".join(f"[{each.lower()}{each.upper()}]" for each in choice if each.isalnum())

    return {"type": "string", "pattern": f"^({'|'.join(map(letters, choices))})$"}


def _forms(held: Schema) -> list[Schema]:
    """Each way to write a value that a model holds as `held`."""
    if "anyOf" in held:
        return [form for choice in held["anyOf"] for form in _forms(choice)]
    left_out = ("title", "description", "default", "examples", "format", "writeOnly")
    plain = {_BOUNDS.get(key, key): value for key, value in held.items() if key not in left_out}
    match plain.get("type"):
        case "integer" | "number":
            return [plain, _NUMBER_AS_TEXT]
        case "boolean":
            return [plain, _BOOLEAN_AS_TEXT]
        case "string" if "enum" in plain:
            return [plain, _any_spelling(plain["enum"])]
        case "string" if "const" not in plain:
            text = plain | {"type": ["string", "number", "boolean"]}
            return [text, _SECURE]
        case "array" if "items" in plain:
            many = plain | {"items": {"anyOf": _forms(plain["items"])}}
            # Behind a validator, pydantic writes a list's least length as it would a string's.
            many = {"minItems" if key == "minLength" else key: value for key, value in many.items()}
            return [many, {"type": "string"}] if plain["items"].get("type") == "string" else [many]
        case "object" if isinstance(plain.get("additionalProperties"), dict):
            return [plain | {"additionalProperties": {"anyOf": _forms(plain["additionalProperties"])}}]
    return [plain]


def _key(name: str, held: Schema, required: bool) -> Schema:
    forms = _forms(held) + _ALSO.get(name, [])
    if not required and {"type": "null"} not in forms:
        forms.append({"type": "null"})
    notes = ("description", "default", "examples")
    return {key: held[key] for key in notes if held.get(key) is not None} | {"anyOf": forms}


class _AsWritten(GenerateJsonSchema):
    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        held = super().model_schema(schema)
        required = held.get("required", ())
        keys = {name: _key(name, each, name in required) for name, each in held["properties"].items()}
        forms = [held | {"properties": keys}]
        if not required:
            forms.append({"type": "null"})
        # A short form is written as the key that the model expands it into.
        for sample in ("text", ["text"]):
            expanded = schema["cls"]._expand(sample)
            if isinstance(expanded, dict) and expanded:
                short = keys[next(iter(expanded))]["anyOf"]
                forms += [form for form in short if form not in forms and form != {"type": "null"}]
        return {"anyOf": forms}


def stack_file_schema() -> Schema:
    generated = StackConfig.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=_AsWritten
    )
    keys = generated["anyOf"][0]["properties"]
    ours = "|".join(name for name in keys if name not in PROVIDER_KEYS)
    config = {
        "type": "object",
        "properties": {name if name in PROVIDER_KEYS else NAMESPACE + name: keys[name] for name in keys},
        # Other namespaces belong to providers and to the user's own program.
        "patternProperties": {f"^{NAMESPACE}(?!({ours})$)": False},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"Spotwright stack file, version {FORMAT_VERSION}",
        "type": "object",
        "properties": {"config": config},
        "required": ["config"],
        "patternProperties": {f"^{NAMESPACE}": False},
        "definitions": generated["$defs"],
    }


def schema_text() -> str:
    return json.dumps(stack_file_schema(), indent=2) + "\n"
