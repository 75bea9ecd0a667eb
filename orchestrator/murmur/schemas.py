"""JSON Schemas of `murmur.yaml` and `rig.yaml`, for editors. They check each key, but no rule that spans several."""

from collections.abc import Callable
from typing import Any, get_args

import yaml
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from murmur.manifest.fields import AgeSeconds, InvalidValueError, Section, Switch, Text
from murmur.manifest.schema import Manifest
from murmur.rig.schema import RigFile

DIALECT = "http://json-schema.org/draft-07/schema#"  # the latest that every editor knows
FILES: dict[str, type[BaseModel]] = {"manifest": Manifest, "rig": RigFile}

_Validator = Callable[..., Any]
_NULL = {"type": "null"}
_ANNOTATIONS = ("default", "examples")

# What may be written for these kinds of value, by the validator that reads it.
_WRITTEN: dict[_Validator, JsonSchemaValue] = {
    get_args(Text)[1].func: {"type": ["string", "number", "boolean"]},
    get_args(AgeSeconds)[1].func: {"type": "string", "pattern": "^ *[0-9]+ ?[smhdwSMHDW] *$"},
    get_args(Switch)[1].func: {"enum": [True, False, "on", "off"]},
}


def json_schema(name: str) -> JsonSchemaValue:
    """The JSON Schema of one of the `FILES`."""
    schema = FILES[name].model_json_schema(ref_template="#/definitions/{model}", schema_generator=_AsWritten)
    definitions = schema.pop("$defs")
    return {"$schema": DIALECT, "title": f"A {name} for mur", **schema, "definitions": definitions}


class _AsWritten(GenerateJsonSchema):
    """Describes what people may write, where pydantic would describe what the validators make of it."""

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Adds the short forms that a validator takes.

        It is tried on a sample, so a new one needs no description here.
        """
        validator = schema["function"]["function"]
        if validator in _WRITTEN:
            return dict(_WRITTEN[validator])
        full = self.generate_inner(schema["schema"])
        if _try_validator(validator, {"key": None}) == {}:
            return _with_empty_keys(full)
        match _try_validator(validator, "word"):
            case ["word"]:
                return _either(full, full["items"])
            case dict(section):
                (key,) = section
                return _either(full, _without_annotations(full["properties"][key]))
        return full

    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> JsonSchemaValue:
        """Describes a section inside another, which pydantic sees only as a call of its `model_validate`."""
        section = getattr(schema["function"]["function"], "__self__", None)
        if not (isinstance(section, type) and issubclass(section, Section)):
            return super().function_plain_schema(schema)
        section.model_rebuild()
        return self.generate_inner(section.__pydantic_core_schema__)

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """Leaves null out, since it is the section that says whether a key may be empty."""
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        return {key: value for key, value in described.items() if (key, value) != ("default", None)}

    def model_fields_schema(self, schema: core_schema.ModelFieldsSchema) -> JsonSchemaValue:
        """Forbids unknown keys: mur warns of one, so an editor should mark it."""
        section = super().model_fields_schema(schema)
        for field in section["properties"].values():
            if "examples" in field:  # ours are YAML text, for the hints of errors
                field["examples"] = [yaml.safe_load(str(example)) for example in field["examples"]]
        return section | {"additionalProperties": False}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Leaves out the class's name and docstring, which are for readers of the code."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _try_validator(validator: _Validator, sample: object) -> object:
    try:
        return validator(sample)
    except InvalidValueError:
        return None


def _with_empty_keys(section: JsonSchemaValue) -> JsonSchemaValue:
    properties = {
        key: field if key in section.get("required", ()) or not field else _either(field, _NULL)
        for key, field in section["properties"].items()
    }
    return section | {"properties": properties}


def _without_annotations(field: JsonSchemaValue) -> JsonSchemaValue:
    return {key: value for key, value in field.items() if key not in _ANNOTATIONS}


def _either(one: JsonSchemaValue, other: JsonSchemaValue) -> JsonSchemaValue:
    """A schema that accepts both forms.

    Most keywords apply to one type alone, so the two can often be merged, and editors then give clearer errors.
    """
    shared = one.keys() & other.keys()
    if shared == {"type"} and "enum" not in one | other and not set(_types(one)) & set(_types(other)):
        return one | other | {"type": [*_types(one), *_types(other)]}
    return {"anyOf": [_without_annotations(one), other]} | {key: one[key] for key in _ANNOTATIONS if key in one}


def _types(schema: JsonSchemaValue) -> list[str]:
    return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
