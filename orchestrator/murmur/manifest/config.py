"""The user's settings: `~/.murmur/config.yaml`, with the `.murmur/config.yaml` of the current folder over it."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from murmur.errors import MurError, Notify
from murmur.locations import PROJECT_FOLDER, murmur_home
from murmur.manifest.document import Key, read_document
from murmur.manifest.fields import as_list
from murmur.manifest.validation import takes_list, unknown_keys, validate

M = TypeVar("M", bound=BaseModel)


def global_config() -> Path:
    return murmur_home() / "config.yaml"


def project_config(project: Path) -> Path:
    return project / PROJECT_FOLDER / "config.yaml"


def read_settings(schema: type[M], notify: Notify, project: Path | None = Path()) -> M:
    """Reads the top-level keys that `schema` has, and leaves the others to their own readers.

    With `project` None, only the global file counts: use that for what a cloned repository must not decide.
    """
    paths = [global_config(), *([project_config(project)] if project else [])]
    data: Any = {}
    settings = schema.model_validate(data)
    for path in {path.resolve(): path for path in paths if path.is_file()}.values():
        document = read_document(path)
        if not isinstance(document.data, dict | None):
            raise MurError("E-MAN-003", f"{document.place(())}: must be a map of keys")
        wanted = {key: value for key, value in (document.data or {}).items() if key in schema.model_fields}
        data = _overlay(schema, (), data, wanted)
        lines = {key: line for key, line in document.lines.items() if key[0] in schema.model_fields}
        document = replace(document, data=data, lines=lines)
        for warning in unknown_keys(schema, document):
            notify(warning)
        settings = validate(schema, document)
    return settings


def _overlay(schema: type[BaseModel], key: Key, base: Any, over: Any) -> Any:
    """Maps merge by key, and lists by name. The upper list's items come first, so their lines stay right."""
    if base is None or over is None:
        return base if over is None else over
    if takes_list(schema, key):
        names = set(map(_name, as_list(over)))
        return as_list(over) + [item for item in as_list(base) if _name(item) not in names]
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {name: _overlay(schema, (*key, name), base.get(name), value) for name, value in over.items()}
    return over


def _name(item: Any) -> str:
    return str(item.get("name") if isinstance(item, dict) else item)
