"""A project that pip installs, and the indexes that the user's pip would ask."""

import ast
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from murmur.text import read_text
from murmur_cli.init.needs import TOOLS, VARIABLE, ProjectNeeds, command_output, has_credentials, shell_word
from murmur_cli.init.project_files import Toml, listed, table
from murmur_cli.init.pyproject import FOR_TESTS

MAKE_VENV = "test -x .venv/bin/pip || python3 -m venv --clear .venv"

_REQUIREMENTS = re.compile(rf"requirements([-_/](base|{'|'.join(FOR_TESTS)}))?\.txt|(dev|test)[-_]requirements\.txt")
_TEST_PLACES = ("", "test/**/", "tests/**/")
_URL_OPTIONS = ("index-url", "extra-index-url")
# Only pip's own code knows the second host that its default index keeps the files on.
_DEFAULT_INDEX = "from pip._internal.models.index import PyPI as i; print(i.simple_url, i.file_storage_domain)"


@dataclass(frozen=True)
class UsersPip:
    """The settings of the user's pip, and the URLs of the public index. Both are empty if there is no pip."""

    settings: dict[str, str]
    public: tuple[str, ...]

    @classmethod
    def ask(cls, folder: Path) -> "UsersPip":
        """Runs the user's pip. Python runs isolated, so nothing in the project is imported."""
        for python in ("python3", sys.executable):
            if default := command_output(python, "-I", "-c", _DEFAULT_INDEX, folder=folder):
                listing = command_output(python, "-I", "-m", "pip", "config", "list", folder=folder) or ""
                found = re.findall(r"^(global|install|:env:)\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE)
                by_rank = sorted(found, key=lambda each: ("global", "install", ":env:").index(each[0]))
                index, files = default.split()
                return cls({name: ast.literal_eval(value) for _, name, value in by_rank}, (index, f"https://{files}"))
        return cls({}, ())

    def allow_public_index(self, needs: ProjectNeeds) -> None:
        warning = "no pip was found to ask for its index: the first run names the hosts to allow"
        if not self.public and warning not in needs.warnings:
            needs.warnings.append(warning)
        for url in self.public:
            needs.allow_host(url)

    def indexes(self, option: str, needs: ProjectNeeds) -> str:
        """The URLs of one option, as `index_setting` gives them."""
        variable = f"PIP_{option.upper().replace('-', '_')}"
        return index_setting(self.settings.get(option, ""), variable, f"your pip's {option}", needs)

    def trusted_hosts(self, needs: ProjectNeeds) -> list[str]:
        hosts = self.settings.get("trusted-host", "").split()
        needs.unverified.update(hosts)
        return hosts

    def install(self, pip: str, wanted: list[str], needs: ProjectNeeds, fallback: str = "") -> str:
        """The command that installs `wanted` in the sandbox, which has none of the user's settings.

        `fallback` is the index to use in place of the public one.
        """
        words = [pip, "install", "--disable-pip-version-check"]
        if "index-url" not in self.settings and fallback:
            words.append(shell_word(f"--index-url={fallback}"))
        elif "index-url" not in self.settings:
            self.allow_public_index(needs)
        for option in _URL_OPTIONS:
            if not VARIABLE.fullmatch(urls := self.indexes(option, needs)):  # pip reads that variable by itself
                words += [shlex.quote(f"--{option}={url}") for url in urls.split()]
        words += [shlex.quote(f"--trusted-host={host}") for host in self.trusted_hosts(needs)]
        if needs.secrets:  # pip stores a token with each reply that varies by it, where the agent could read it
            words.append("--no-cache-dir")
        return " ".join([*words, shlex.join(wanted)])

    def add_tool(self, name: str, versions: object, needs: ProjectNeeds, fallback: str = "") -> None:
        """Has set-up install a package manager, at the `versions` that the project asks for, if the image lacks it."""
        bounds = re.sub(r"^(?=\d)", "==", versions) if isinstance(versions, str) else ""
        install = self.install(f"{TOOLS}/bin/pip", [name + bounds], needs, fallback)
        needs.add_tool(f"command -v {name} >/dev/null", f"(python3 -m venv {TOOLS} && {install})")


def index_setting(urls: str, variable: str, what: str, needs: ProjectNeeds) -> str:
    """Allows the hosts of some indexes, and returns their URLs. If those hold credentials, it returns `${variable}`."""
    indexes = [re.sub(r"^[\w.-]+=", "", url) for url in urls.split()]  # uv's may start with a name
    for url in indexes:
        needs.allow_host(url)
    if not has_credentials(urls):
        return urls
    needs.add_secret(variable, f"{what}, with its credentials", *filter(has_credentials, indexes))
    return f"${{{variable}}}"


def requirements_files(folder: Path) -> list[str]:
    """The names of the files that list what the project and its tests need."""
    lists = [*sorted(folder.glob("*requirements*.txt")), *sorted(folder.glob("requirements/*.txt"))]
    return [name for path in lists if _REQUIREMENTS.fullmatch(name := path.relative_to(folder).as_posix())]


def has_tests(folder: Path) -> bool:
    """Whether it has files that pytest would collect, in the usual places."""
    return any(any(folder.glob(place + name)) for place in _TEST_PLACES for name in ("test_*.py", "*_test.py"))


def set_up_pip(folder: Path, settings: Toml, needs: ProjectNeeds) -> None:
    """Adds a virtual environment with the project and its requirements to `needs`."""
    needs.run.append(MAKE_VENV)
    names = requirements_files(folder)
    for name in names:
        _read_requirements(folder / name, needs)
    wanted = [*(word for name in names for word in ("-r", name)), *_own_requirements(folder, settings, needs)]
    needs_pytest = has_tests(folder)
    if not (wanted or needs_pytest):
        return
    install = partial(UsersPip.ask(folder).install, ".venv/bin/pip", needs=needs)
    if wanted:
        needs.run.append(install(wanted))
    if needs_pytest:  # many projects list it nowhere. It comes apart, since the others may require hashes
        needs.run.append(f"test -x .venv/bin/pytest || {install(['pytest'])}")


def _own_requirements(folder: Path, settings: Toml, needs: ProjectNeeds) -> Iterator[str]:
    project = table(settings, "project")
    extras, groups = table(project, "optional-dependencies"), table(settings, "dependency-groups")
    lists = [groups.get(name) for name in FOR_TESTS]
    if "build-system" in settings or (folder / "setup.py").is_file():
        chosen = ",".join(name for name in FOR_TESTS if name in extras)
        yield from ("-e", f".[{chosen}]" if chosen else ".")
    else:  # an application, which is not itself installed
        lists = [project.get("dependencies"), *map(extras.get, FOR_TESTS), *lists]
    copied = [each for some in lists for each in listed(some) if isinstance(each, str)]
    if copied:
        needs.warnings.append("set-up names the packages in pyproject.toml one by one: keep the two in step")
    yield from copied


def _read_requirements(path: Path, needs: ProjectNeeds) -> None:
    """Adds the hosts that a requirements file names to `needs`, with the variables for their tokens."""
    for line in read_text(path).splitlines():
        for url in re.findall(r"https?://\S+", re.sub(r"(^|\s)#.*", "", line)):
            needs.allow_host(url)
            needs.add_url_secrets(url, f"what {path.name} expects", url)
