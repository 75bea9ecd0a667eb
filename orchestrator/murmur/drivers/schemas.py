"""A tool's schema, in the form that every provider takes. One that is refused would fail each request."""

from murmur.drivers.api import Json

_COMBINING = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_COMBINING, "enum", "not")


def flat_schema(schema: Json) -> Json:
    """A tool's schema in the form that every provider takes: one object, with the properties of all its variants.

    A schema that is refused would fail every request. The flat one accepts more, and the tool still checks its input.
    """
    flat = {name: value for name, value in schema.items() if name not in _REFUSED_AT_THE_TOP}
    forms: dict[str, list[object]] = {}
    for variant in _variants(schema):
        for name, form in _object(variant.get("properties")).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    if forms:
        merged = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
        flat["properties"] = merged | _object(schema.get("properties"))
    return flat


def _variants(schema: Json) -> list[Json]:
    lists = [schema[keyword] for keyword in _COMBINING if isinstance(schema.get(keyword), list)]
    return [_resolved(_object(variant), schema) for variants in lists for variant in variants]


def _resolved(variant: Json, schema: Json) -> Json:
    match str(variant.get("$ref")).split("/"):
        case ["#", section, name]:
            return _object(_object(schema.get(section)).get(name))
    return variant


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
