import ast
import re
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
INTEGRATIONS = ROOT / "orchestrator/murmur/integrations"
EXTRAS = ("inspect", "mini-swe-agent", "openai-agents")  # Harbor is in another environment


def imported_names(files):
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def provided_modules(requirement):
    """By module, since several distributions share the names `opentelemetry` and `google`."""
    name = re.fullmatch(r"([a-z0-9-]+)(\[\w+])?>=[0-9.]+", requirement)[1]
    lines = next(iter(distributions(name=name))).read_text("RECORD").splitlines()
    return {line.partition(".py,")[0].removesuffix("/__init__").replace("/", ".") for line in lines}


def core_files():
    sources = (*(ROOT / "cli").rglob("*.py"), *(ROOT / "orchestrator").rglob("*.py"))
    return [each for each in sources if each.parent != INTEGRATIONS]


@pytest.mark.parametrize("extra", [None, *(pytest.param(each, marks=pytest.mark.integration) for each in EXTRAS)])
def test_every_package_that_is_imported_is_declared_with_a_lower_bound(extra):
    required = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
    files = INTEGRATIONS.glob(f"{extra.replace('-', '_')}*.py") if extra else core_files()
    provided = set().union(*map(provided_modules, required))
    own = {*sys.stdlib_module_names, "murmur", "murmur_cli", "murmur_sandbox"}
    assert {name for name in imported_names(files) if name.partition(".")[0] not in own} - provided == set()


def test_every_dependency_is_imported_but_for_a_database_driver_and_a_program():
    imported = set(imported_names(core_files()))
    unused = [each.partition(">")[0] for each in PROJECT["dependencies"] if not provided_modules(each) & imported]
    assert unused == ["aiosqlite", "pip"]
