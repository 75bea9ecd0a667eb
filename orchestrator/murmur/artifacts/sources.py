"""Finds an artifact among the releases of the configured repositories, or in one that a reference names."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from murmur.artifacts.archive import Archive
from murmur.artifacts.github import Asset, Releases
from murmur.artifacts.identity import ANY_PLATFORM, SUFFIX, sandbox_platform, split_platform, version_in, version_order
from murmur.artifacts.registry import GitHubRepository, Registry
from murmur.errors import MurError, Notify
from murmur.manifest.config import global_config


class Sources:
    """Finds and downloads archives from GitHub releases. Close it to close its connections."""

    def __init__(self, project: Path | None, notify: Notify) -> None:
        self._registry = Registry(project, notify)
        self._notify = notify
        self._open: dict[GitHubRepository, Releases] = {}

    def fetch(self, name: str, version: str) -> Archive:
        """Downloads a version from the first source that has it.

        A source that fails is not passed over: the next might hold something else under the same name.
        """
        for releases in self._configured():
            for tag in (version, f"v{version}", None):
                if asset := _for_this_platform(releases.assets(tag) or []).get(f"{name}-{version}"):
                    return releases.download(asset)
        raise self._unknown(f"{name}@{version}")

    def newest_version(self, name: str) -> str:
        for releases in self._configured():
            assets = _for_this_platform(releases.assets(None) or []).values()
            if versions := [version for asset in assets if (version := version_in(asset.name, name))]:
                return max(versions, key=version_order)
        raise self._unknown(name)

    def release(self, repo: str, tag: str) -> tuple[Releases, list[Asset]]:
        """Every archive of one release that suits this platform."""
        releases = self._releases(self._registry.repository(repo))
        assets = releases.assets(tag)
        if assets is None and tag == "latest":
            assets = releases.assets(None)
        if assets is None:
            raise MurError("E-REG-001", f"{repo} has no release {tag}", _access_hint([releases.repository]))
        if not (suitable := _for_this_platform(assets)):
            raise MurError("E-REG-001", f"the release {tag} of {repo} has no {SUFFIX} for {sandbox_platform()}")
        return releases, list(suitable.values())

    def close(self) -> None:
        for releases in self._open.values():
            releases.close()

    def _configured(self) -> Iterator[Releases]:
        return map(self._releases, self._registry.repositories())

    def _releases(self, repository: GitHubRepository) -> Releases:
        if repository not in self._open:
            self._open[repository] = Releases(repository, self._notify)
        return self._open[repository]

    def _unknown(self, label: str) -> MurError:
        if repositories := self._registry.repositories():
            names = " or ".join(repository.name for repository in repositories)
            message = f"{label} is in no store, and no release of {names} has it for {sandbox_platform()}"
            return MurError("E-REG-001", message, _access_hint(repositories))
        hint = f"add one under registry.sources in {global_config()}, or run `mur install github:owner/repo@tag`"
        return MurError("E-REG-001", f"{label} is in no store, and no source is configured", hint)


def _for_this_platform(assets: Iterable[Asset]) -> dict[str, Asset]:
    """The archives that can run here, by `<name>-<version>`. A build for this platform wins over one for any."""
    archives = [(*split_platform(asset.name), asset) for asset in assets if asset.name.endswith(SUFFIX)]
    wanted = (ANY_PLATFORM, sandbox_platform())
    return {stem: asset for each in wanted for stem, platform, asset in archives if platform == each}


def _access_hint(repositories: list[GitHubRepository]) -> str:
    if all(repository.token for repository in repositories):
        return "check the spelling, and that the token may read the repository"
    return "check the spelling; a private repository needs a token, in GITHUB_TOKEN or on its source"
