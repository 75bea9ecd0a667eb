import ast
import re
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INTEGRATIONS = ROOT / "orchestrator/murmur/integrations"
EXTRAS = ("inspect", "mini-swe-agent", "openai-agents")  # Harbor is in another environment


def imported_names(files):
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


@pytest.mark.parametrize("extra", [None, *(pytest.param(each, marks=pytest.mark.integration) for each in EXTRAS)])
def test_every_package_that_is_imported_is_declared_with_a_lower_bound(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = project["dependencies"] + project["optional-dependencies"].get(extra, [])
    sources = (*(ROOT / "cli").rglob("*.py"), *(ROOT / "orchestrator").rglob("*.py"))
    core = (each for each in sources if each.parent != INTEGRATIONS)
    files = INTEGRATIONS.glob(f"{extra.replace('-', '_')}*.py") if extra else core
    declared = [re.fullmatch(r"([a-z0-9-]+)(\[\w+])?>=[0-9.]+", each)[1] for each in required]
    # By module, since several distributions share the names `opentelemetry` and `google`.
    provided = {
        line.partition(".py,")[0].removesuffix("/__init__").replace("/", ".")
        for name in declared
        for line in next(iter(distributions(name=name))).read_text("RECORD").splitlines()
    }
    own = {*sys.stdlib_module_names, "murmur", "murmur_cli", "murmur_sandbox"}
    assert {name for name in imported_names(files) if name.partition(".")[0] not in own} - provided == set()
