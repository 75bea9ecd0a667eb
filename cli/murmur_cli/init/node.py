"""Recognises a Node project, and the tool that installs it."""

from pathlib import Path

from murmur_cli.init.needs import ProjectNeeds
from murmur_cli.init.npm import set_up_npm
from murmur_cli.init.package_json import NodeProject
from murmur_cli.init.pnpm import set_up_pnpm
from murmur_cli.init.yarn import set_up_yarn


def detect_node(folder: Path, needs: ProjectNeeds) -> None:
    """Adds the set-up of a Node project to `needs`, if the folder holds one."""
    if not (folder / "package.json").is_file():
        return
    project = NodeProject.read(folder)
    if project.manager == "npm":
        needs.kinds.append("Node")
        needs.for_agent.append("The project's Node packages are installed.")
        needs.volumes += project.package_folders
        set_up_npm(folder, needs)
        return
    needs.kinds.append("Node (pnpm)" if project.manager == "pnpm" else "Node (Yarn)")
    needs.for_agent.append(f"The project's Node packages are installed, with {project.manager}.")
    earlier = set(needs.secrets)
    project.allow_locked_hosts(needs)
    (set_up_pnpm if project.manager == "pnpm" else set_up_yarn)(project, needs)
    # Both stop, or drop their settings, at a variable that is not set. So the agent gets an empty one,
    # unless it has a placeholder.
    needs.env |= {name: "" for name in needs.secrets if name not in earlier and not needs.secret_hosts(name)}
