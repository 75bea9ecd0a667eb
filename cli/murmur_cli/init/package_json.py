"""Reads a Node project's files."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from murmur.text import read_capped, read_text
from murmur_cli.init.needs import ProjectNeeds
from murmur_cli.init.project_files import MAX_LOCK_BYTES, member_folders, read_yaml, table

_LOCK_FILES = {"pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock", "npm": "package-lock.json"}
# The lines that say where a package comes from. Others, such as a notice of deprecation, name hosts too.
_SOURCE = re.compile(r"^ +(?:resolved |resolution:).*?(https?://[^/\s\"',}]+)", re.MULTILINE)


@dataclass(frozen=True)
class NodeProject:
    """A folder with a package.json. `version` is that of its package manager, if the project pins one."""

    folder: Path
    manager: str
    version: str | None
    workspaces: object  # the patterns, as written
    lock: str | None  # the text of the manager's lock file

    @classmethod
    def read(cls, folder: Path) -> "NodeProject":
        try:
            package = table(json.loads(read_text(folder / "package.json")))
        except ValueError:
            package = {}  # the package manager says what is wrong
        pinned = re.match(r"(npm|pnpm|yarn)@(\d+\.\d+\.\d+(-[\w.-]+)?)?", str(package.get("packageManager")))
        signs = [*_LOCK_FILES.items(), ("pnpm", "pnpm-workspace.yaml"), ("yarn", ".yarnrc.yml")]
        manager = pinned[1] if pinned else next((name for name, file in signs if (folder / file).is_file()), "npm")
        workspaces = table(package, "workspaces").get("packages") or package.get("workspaces")
        if manager == "pnpm":
            workspaces = read_yaml(folder / "pnpm-workspace.yaml").get("packages")
        path = folder / _LOCK_FILES[manager]
        lock = read_capped(path, MAX_LOCK_BYTES).decode(errors="replace") if path.is_file() else None
        return cls(folder, manager, pinned[2] if pinned else None, workspaces, lock)

    @property
    def package_folders(self) -> list[str]:
        """The node_modules of the project and of each of its workspaces."""
        members = member_folders(self.folder, self.workspaces, "package.json")
        return ["node_modules", *(f"{name}/node_modules" for name in members)]

    def allow_locked_hosts(self, needs: ProjectNeeds) -> None:
        for origin in dict.fromkeys(_SOURCE.findall(self.lock or "")):
            needs.allow_host(origin)
