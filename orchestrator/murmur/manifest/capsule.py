"""A capsule: a valid manifest, where it came from, and the variables that it may use."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from murmur.errors import MurError, Notice, Notify
from murmur.manifest.document import Document, Key, read_document
from murmur.manifest.schema import Manifest
from murmur.manifest.validation import unknown_keys, validate
from murmur.manifest.variables import ENV_FILE, UnsetVariableError, expand, read_variables, references
from murmur.network.entries import require_entry
from murmur.network.policy import Policy

MANIFEST_FILE = "murmur.yaml"
LOCK_FILE = "murmur.lock"
MAX_EXPANDED_BYTES = 127 << 10  # Linux passes a variable of 128 KiB to a program, with its name


class MissingVariableError(MurError):
    """The manifest is right, but this environment lacks a variable that it names."""


@dataclass(frozen=True)
class Capsule:
    """An agent and its grants: a valid manifest, the file that it came from, and the variables that it may use."""

    manifest: Manifest
    document: Document = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    sessions: Path | None = None  # where its session folders go, if not beside the manifest

    @property
    def folder(self) -> Path:
        return self.document.path.absolute().parent

    @cached_property
    def policy(self) -> Policy:
        """The network policy that the agent works under."""
        return Policy.parse(self.manifest.capabilities.network.allow, self.manifest.sandbox.hosts)

    @cached_property
    def setup_policy(self) -> Policy:
        """The network policy that a session begins with: the agent's, plus `setup.allow` if there is a set-up."""
        setup = self.manifest.sandbox.setup
        extra = Policy.parse(setup.allow if setup.run else ())
        return replace(self.policy, entries=self.policy.entries + extra.entries)

    def path(self, text: str) -> Path:
        """Resolves a path that the manifest gives, from the manifest's own folder."""
        return self.folder / os.path.expanduser(text)

    def expand(self, key: Key, text: str) -> str:
        """Expands each `${NAME}` in the text of `key`.

        Raises MissingVariableError, with the key's line, if one is unset, and MurError if the result is too long.
        """
        try:
            expanded = expand(text, self.variables).strip()
        except UnsetVariableError as unset:
            message = f"{self.document.place(key)}: the variable {unset.name} is not set"
            hint = f"export {unset.name}, or put {unset.name}=… in the {ENV_FILE} file beside the manifest"
            raise MissingVariableError("E-MAN-003", message, hint) from None
        if len(os.fsencode(expanded)) > MAX_EXPANDED_BYTES:
            hint = "check the variable, or mount the value as a file"
            raise self.error("E-MAN-003", key, f"is over {MAX_EXPANDED_BYTES >> 10} KiB", hint)
        return expanded

    def amended(self, *section: str, **values: object) -> "Capsule":
        """A copy with other values for some keys of a section, as a flag may ask. They are not checked."""
        return replace(self, manifest=_amended(self.manifest, section, values))

    def with_only_network(self, allow: Sequence[str]) -> "Capsule":
        """A copy whose policy is these entries alone. It has no set-up, which would add its own."""
        return self.amended("capabilities", "network", allow=list(allow)).amended("sandbox", "setup", run=[])

    def on_free_ports(self) -> "Capsule":
        """A copy that publishes its ports at any free ones of the host, so that many sessions of it can run at once."""
        return self.amended("sandbox", ports=[f"0:{each.inside}" for each in self.manifest.sandbox.port_mappings])

    def allowing(self, entries: Sequence[str], source: str) -> "Capsule":
        """A copy with more entries in its policy. `source` is what an error calls the flag or argument."""
        for entry in entries:
            require_entry(entry, source)
        return self.amended("capabilities", "network", allow=[*self.manifest.capabilities.network.allow, *entries])

    def error(self, code: str, key: Key, problem: str, hint: str | None = None) -> MurError:
        """An error that names the file and line of `key`."""
        return MurError(code, f"{self.document.place(key)}: {problem}", hint)

    def warning(self, key: Key, problem: str, hint: str | None = None) -> Notice:
        """A warning that names the file and line of `key`."""
        return Notice("warning", f"{self.document.place(key)}: {problem}", hint)


def _amended(model: Any, section: tuple[str, ...], values: dict[str, object]) -> Any:
    if section:
        values = {section[0]: _amended(getattr(model, section[0]), section[1:], values)}
    return model and model.model_copy(update=values)


def bare_capsule(name: str, folder: Path = Path()) -> Capsule:
    """A capsule with no grants, as if its manifest were in this folder."""
    document = Document(folder / MANIFEST_FILE, {"name": name, "version": "0"}, {})
    return Capsule(validate(Manifest, document), document, {})


def load_capsule(path: Path, notify: Notify, *, env_file: bool = True) -> Capsule:
    """Reads and validates a capsule, and warns of unknown keys. `path` is a manifest, or its folder."""
    if path.is_dir() and path.name != MANIFEST_FILE:
        path /= MANIFEST_FILE
    document = read_document(path, hint="`mur init` writes one; or give the path of one that is elsewhere")
    for warning in unknown_keys(Manifest, document):  # first, since a typo explains a key that is missing
        notify(warning)
    manifest = validate(Manifest, document)
    wanted = set(references(document.data))
    return Capsule(manifest, document, read_variables(path.with_name(ENV_FILE) if env_file else None, notify, wanted))
