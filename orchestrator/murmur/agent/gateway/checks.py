"""Checks a request for whatever would have the provider fetch or run something, out of the network policy's sight.

A tool is kept only if its type is known to be one that the agent runs. Nothing here does I/O.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from murmur.agent.gateway.formats.contract import objects
from murmur.agent.gateway.refusals import RefusedError
from murmur.drivers.api import Json
from murmur.text import is_too_deep, shorten

_AGENTS_OWN_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|computer(_use_preview)?|tool_search"  # OpenAI's
    r"|(bash|text_editor|computer|memory|tool_search_tool_(regex|bm25))(_\d{8})?"  # Anthropic's
)
_HOSTED_TOOL = re.compile(
    r"(web_search|web_fetch|code_execution|code_interpreter|file_search|mcp)(_preview|_toolset)?[_\d]*"
)
# Fields that switch on a search, a container or a remote server, at these two providers or at a compatible one.
_HOSTED_FIELDS = (
    "mcp_servers", "container", "web_search_options", "plugins", "search_parameters", "enable_search", "data_sources",
    "api_base", "base_url",
)  # fmt: skip
_SEARCHING_MODEL = re.compile(r":online\b|search-(preview|api)|deep-research|(^|/)(sonar|compound)\b", re.IGNORECASE)
_CONVERSATION = ("messages", "input", "system", "instructions")
_CHECKED = {*_HOSTED_FIELDS, *_CONVERSATION, "tools", "model", "models", "prompt", "background"}
# What these hold is read by the model or the agent, and never followed by the provider.
_PLAIN_DATA = (
    "arguments",
    "action",
    "operation",
    "parameters",
    "input_schema",
    "input_examples",
    "citations",
    "annotations",
)
_URL_FIELD = re.compile(r"(\w+_)?ur[li]", re.IGNORECASE)
_ALLOW_THEM = "inference.hosted_tools is off"


def parse_body(data: bytes) -> Json:
    """Parses a request. Raises RefusedError for one that a provider might read otherwise than we do."""
    try:
        body = json.loads(data.decode(), object_pairs_hook=_without_repeats, parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            f"the request cannot be checked, since it is not plain JSON: {shorten(str(error), 200)}"
        ) from None
    if not isinstance(body, dict) or is_too_deep(body):
        raise RefusedError("the request cannot be checked: it must be a JSON object, and not nested too deeply")
    if odd := next((name for name in body if name not in _CHECKED and name.casefold() in _CHECKED), None):
        raise RefusedError(f"the request cannot be checked: write {odd} in lower case")
    if body.get("background"):
        raise RefusedError("a response in the background could not be recorded")
    return body


def remove_hosted(body: Json, own_model: str | None) -> list[str]:
    """Takes the hosted tools out of a request, and returns their names.

    Raises RefusedError for what cannot be taken out. `own_model` is the manifest's, which the user has chosen.
    """
    if body.get("prompt"):
        raise RefusedError(f"a stored prompt cannot be checked for hosted tools, and {_ALLOW_THEM}")
    fallbacks = body.get("models")
    for model in (body.get("model"), *(fallbacks if isinstance(fallbacks, list) else ())):
        if model != own_model and _SEARCHING_MODEL.search(str(model)):
            raise RefusedError(f"the model {shorten(str(model), 100)} searches the web, and {_ALLOW_THEM}")
    removed = [
        name for name in _HOSTED_FIELDS if body.get(name) not in (None, False, []) and body.pop(name) is not None
    ]
    had_tools = bool(body.get("tools"))
    for holder in _tool_holders(body):
        removed += _remove_tools(holder)
    if had_tools and not body["tools"]:  # the model would make up what the tool was to find
        raise RefusedError(f"the request has only hosted tools ({', '.join(removed[:5])}), and {_ALLOW_THEM}")
    for name in _CONVERSATION:
        for part in _parts(body.get(name)):
            _check_part(part)
    return removed


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def _not_json(word: str) -> NoReturn:
    raise ValueError(f"it holds {word}")


def _parts(value: object) -> Iterator[Json]:
    """Every object in a value that the provider itself acts on. One may be changed before those in it are given."""
    if isinstance(value, list):
        for each in value:
            yield from _parts(each)
    elif isinstance(value, dict):
        yield value
        is_call = str(value.get("type")).endswith("tool_use")
        for name, inner in value.items():
            if isinstance(inner, (list, dict)) and name not in _PLAIN_DATA and not (is_call and name == "input"):
                yield from _parts(inner)


def _tool_holders(body: Json) -> Iterator[Json]:
    """The objects that list tools: the request, and maybe an item of its input, a namespace or an extension."""
    yield body
    acted_on = [
        value
        for name, value in body.items()
        if name not in ("text", "response_format", "output_config", "output_format")
    ]
    yield from (part for part in _parts(acted_on) if isinstance(part.get("tools"), list))


def _remove_tools(holder: Json) -> list[str]:
    if (tools := holder.get("tools")) is None:
        return []
    if not isinstance(tools, list) or len(objects(tools)) < len(tools):
        raise RefusedError("the request cannot be checked: tools must be a list of objects")
    holder["tools"] = list(filter(_is_agents_own, tools))
    return [shorten(str(tool.get("type") or next(iter(tool), "")), 100) for tool in tools if not _is_agents_own(tool)]


def _is_agents_own(tool: Json) -> bool:
    match tool:
        case {"type": "shell"}:  # OpenAI's runs in a container of the provider's, if its environment says so
            return tool.get("environment") is None or any(
                each.get("type") == "local" for each in objects([tool["environment"]])
            )
        case {"type": str(kind)}:
            return bool(_AGENTS_OWN_TOOL.fullmatch(kind))
    return tool.get("type") is None and "input_schema" in tool


def _check_part(part: Json) -> None:
    if _HOSTED_TOOL.fullmatch(kind := str(part.get("type"))):
        raise RefusedError(f"a message adds the hosted tool {shorten(kind, 100)}, and {_ALLOW_THEM}")
    for name, value in part.items():
        if name in ("type", "role", "content", "text") or not isinstance(value, str):  # nearly all, so they go first
            continue
        is_link = _URL_FIELD.fullmatch(name) or (name in ("file_data", "file_id") and ":" in value)
        if is_link and value and not value.startswith("data:"):
            raise RefusedError(f"the provider would fetch the {name} in a message, and {_ALLOW_THEM}. Send its data")
