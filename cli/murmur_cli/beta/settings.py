"""`beta.enabled` in config.yaml. It is edited in the text, so that the user's comments and layout stay."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from murmur.errors import MurError, io_error
from murmur.manifest.config import global_config, read_settings
from murmur.manifest.document import read_document
from murmur.manifest.fields import OneOrMany, Section, Text
from murmur.text import read_text
from murmur_cli.terminal import show_notice


class Beta(Section):
    """The `beta` section of config.yaml."""

    enabled: OneOrMany[Text] = Field(default_factory=list)


class _Settings(Section):
    beta: Beta = Field(default_factory=Beta)


def plain_name(feature: str) -> str:
    """A feature's name without the prefix that Murmur gives it, as in `mur-topology`."""
    return feature.removeprefix("mur-")


def enabled_features() -> set[str]:
    return set(map(plain_name, read_settings(_Settings, show_notice).beta.enabled))


def store(name: str, *, on: bool) -> None:
    """Enables or disables a feature in the global config.yaml. Raises MurError if the edit would change more."""
    listed = read_settings(_Settings, show_notice, project=None).beta.enabled
    others = [each for each in listed if plain_name(each) != name]
    if on == (others != listed):
        return
    path, wanted = global_config().resolve(), [name, *others] if on else others
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # it may come to hold tokens
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft, text = Path(folder, path.name), read_text(path)
            edited = _edited(text, wanted)
            draft.write_text(edited, "utf-8", newline="\r\n" if b"\r\n" in path.read_bytes() else "\n")
            if edited.count("#") != text.count("#") or not _differs_only_in(wanted, draft, path):
                hint = f"{'add' if on else 'remove'} {name} under beta.enabled by hand"
                raise MurError("E-IO-003", f"cannot edit {path} without changing something else in it", hint)
            shutil.copymode(path, draft)
            os.replace(draft, path)
    except OSError as error:
        raise io_error(error, f"write {path}") from None


def _edited(text: str, wanted: list[str]) -> str:
    """The YAML text, with `beta.enabled` set to `wanted`."""
    node = next((root for root in yaml.compose_all(text, yaml.BaseLoader) if root.value != ""), None)
    names = ", ".join(each if re.fullmatch("[a-z][a-z-]*", each) else json.dumps(each) for each in wanted)
    value = f"[{names}]"
    beta = _child(node, "beta")
    if not beta and not (isinstance(node, yaml.MappingNode) and node.flow_style):
        indent = " " * node.start_mark.column if node else ""
        ended = text if text.endswith("\n") or not text else text + "\n"
        return f"{ended}{indent}beta:\n{indent}  enabled: {value}\n"
    if not beta:
        return _with_key(text, node, f"beta: {{enabled: {value}}}")
    if not isinstance(beta, yaml.MappingNode):
        return _with_value(text, beta, f"{{enabled: {value}}}")
    enabled = _child(beta, "enabled")
    if not enabled:
        return _with_key(text, beta, f"enabled: {value}")
    if isinstance(enabled, yaml.SequenceNode) and not enabled.flow_style:
        return _with_items(text, enabled, wanted)
    return _with_value(text, enabled, value)


def _child(node: yaml.Node | None, key: str) -> Any:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in pairs if name.value == key), None)


def _with_key(text: str, mapping: Any, pair: str) -> str:
    at = mapping.start_mark.index
    if mapping.flow_style:
        return f"{text[: at + 1]}{pair}{', ' if mapping.value else ''}{text[at + 1 :]}"
    return f"{text[:at]}{pair}\n{' ' * mapping.start_mark.column}{text[at:]}"


def _with_value(text: str, node: yaml.Node, value: str) -> str:
    start, end = node.start_mark.index, node.end_mark.index
    return f"{text[:start]}{' ' if start == end else ''}{value}{text[end:]}"


def _with_items(text: str, items: yaml.SequenceNode, wanted: list[str]) -> str:
    lines = text.split("\n")
    for item in reversed([item for item in items.value if item.value not in wanted]):
        comment = lines[item.end_mark.line][item.end_mark.column :].strip()
        indent = " " * lines[item.start_mark.line].find("-")
        lines[item.start_mark.line : item.end_mark.line + 1] = [indent + comment] if comment else []
    if wanted and wanted[0] not in [item.value for item in items.value]:
        first = items.value[0].start_mark
        lines.insert(first.line, lines[first.line][: first.column] + wanted[0])
    return "\n".join(lines)


def _differs_only_in(wanted: list[str], draft: Path, original: Path) -> bool:
    def parts(path: Path) -> tuple[Any, Any]:
        data: Any = read_document(path).data or {}
        beta = data.pop("beta", None) or {}
        return beta.pop("enabled", None) or [], (data, beta)

    try:
        return parts(draft) == (wanted, parts(original)[1])
    except MurError:
        return False
