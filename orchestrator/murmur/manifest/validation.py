"""Checks a document against a schema, and words what is wrong for the person who wrote it."""

import difflib
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from murmur.errors import MurError, MurErrors, Notice
from murmur.manifest.document import Document, Key, format_key
from murmur.manifest.fields import InvalidValueError
from murmur.text import shorten
from murmur.validation_messages import reword_pydantic_error

M = TypeVar("M", bound=BaseModel)

MAX_REPORTED = 25  # errors in one file, and again unknown keys

_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a map of keys",
    "model_type": "a map of keys",
    "literal_error": "{expected}",
    "greater_than": "a number above {gt}",
    "greater_than_equal": "a number from {ge} up",
    "less_than": "a number below {lt}",
    "less_than_equal": "a number up to {le}",
}


def validate(schema: type[M], document: Document) -> M:
    """Validates a document. Raises MurErrors, in which each fault has its line and its fix."""
    try:
        return schema.model_validate({} if document.data is None else document.data)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    explained = [_explain(schema, document, error) for error in errors[:MAX_REPORTED]]
    if more := errors[MAX_REPORTED:]:
        explained.append(MurError("E-MAN-003", f"{document.path}: and {len(more):,} more errors"))
    raise MurErrors(explained)


def unknown_keys(schema: type[BaseModel], document: Document) -> Iterator[Notice]:
    """Yields a warning for each key that the schema lacks, with the nearest one that it has."""
    section_at = cache(partial(_section_at, schema))
    named = ((key, section_at(key[:-1])) for key in document.lines if isinstance(key[-1], str))
    unknown = [(key, section) for key, section in named if section and key[-1] not in section.model_fields]
    for key, section in unknown[:MAX_REPORTED]:
        yield Notice("warning", f"{document.place(key)}: unknown key, ignored", _nearest(schema, section, key))
    if more := unknown[MAX_REPORTED:]:
        yield Notice("warning", f"{document.path}: and {len(more):,} more unknown keys, ignored")


def takes_list(schema: type[BaseModel], key: Key) -> bool:
    return get_origin(_shape_at(schema, key)) is list


def _explain(schema: type[BaseModel], document: Document, error: ErrorDetails) -> MurError:
    key = tuple(part for part in error["loc"] if part != "[key]")
    context = error.get("ctx", {})
    if isinstance(rule := context.get("error"), InvalidValueError):
        return MurError(rule.code, f"{document.place(key + rule.key)}: {rule}", rule.hint)
    example = _example(schema, key)
    if error["type"] == "missing":
        return MurError("E-MAN-001", f"{document.place(key)}: is required", f"add `{key[-1]}: {example or '…'}`")
    if error["type"] == "too_long":
        return MurError("E-MAN-003", f"{document.place(key)}: is over the limit of {context['max_length']:,} entries")
    if error["type"] not in _EXPECTED:
        return MurError("E-MAN-003", f"{document.place(key)}: {reword_pydantic_error(error['msg'])}")
    expected = _EXPECTED[error["type"]].format(**context)
    if section := _section_at(schema, key):
        hint = f"its keys are {', '.join(section.model_fields)}"
    elif example:
        hint = f"write `{key[-1]}: {example}`, for example"
    else:
        hint = f"write {expected}"
    return MurError("E-MAN-003", f"{document.place(key)}: must be {expected}, not {_show(error['input'])}", hint)


def _show(value: object) -> str:
    if isinstance(value, list | dict):  # never their contents, which may hold a key
        return "a list" if isinstance(value, list) else "a map"
    if isinstance(value, str):
        return repr(shorten(value, 16))
    return "empty" if value is None else str(value).lower()


def _example(schema: type[BaseModel], key: Key) -> str | None:
    section = _section_at(schema, key[:-1])
    field: FieldInfo | None = section.model_fields.get(str(key[-1])) if section and key else None
    if field and field.examples:
        return str(field.examples[0])
    return str(field.default).lower() if field and isinstance(field.default, str | int | float) else None


def _shape(annotation: Any) -> Any:
    """The section, list or map that an annotation describes, without `Annotated` and `| None`."""
    if get_origin(annotation) in (list, dict):
        return annotation
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_shape, get_args(annotation))), None)


def _section_at(schema: type[BaseModel], key: Key) -> type[BaseModel] | None:
    shape: type[BaseModel] | None = _shape_at(schema, key)
    return None if get_origin(shape) else shape


def _shape_at(schema: type[BaseModel], key: Key) -> Any:
    shape: Any = schema
    for part in key:
        if get_origin(shape) is list and isinstance(part, str):  # one map, where a list may stand
            shape = _shape(get_args(shape)[0])
        if get_origin(shape):
            shape = _shape(get_args(shape)[-1])
        elif shape and part in shape.model_fields:
            shape = _shape(shape.model_fields[part].annotation)
        else:
            return None
    return shape


def _known_keys(section: type[BaseModel], above: Key = ()) -> Iterator[Key]:
    for name in section.model_fields:
        yield (*above, name)
        if inner := _section_at(section, (name,)):
            yield from _known_keys(inner, (*above, name))


def _nearest(schema: type[BaseModel], section: type[BaseModel], key: Key) -> str:
    name = str(key[-1])[:100]
    if close := difflib.get_close_matches(name, section.model_fields, n=1, cutoff=0.7):
        return f"did you mean {format_key((*key[:-1], close[0]))}?"
    if elsewhere := [format_key(known) for known in _known_keys(schema) if known[-1] == name]:
        return f"did you mean {difflib.get_close_matches(format_key(key), elsewhere, n=1, cutoff=0)[0]}?"
    return f"the nearest known key is {difflib.get_close_matches(name, section.model_fields, n=1, cutoff=0)[0]}"
