"""The manual's first Python example, from an installed wheel: it passes strict mypy, and runs on each engine."""

import sys

import pytest
from uv import find_uv_bin

from tests.install.test_installed import ROOT, call, repository, wheel
from tests.manual.pages import PAGES
from tests.prepare import TEST_IMAGE

pytestmark = pytest.mark.timeout(900)  # it fetches and installs every dependency

EXAMPLE = next(block.text for block in PAGES["guides/python.md"].blocks if block.file == "example.py")
FETCH = "    import urllib.request\n    print(urllib.request.urlopen(f'{url}/t.py').read())\n"
ON_THIS_MACHINE = {"docker": f"image='{TEST_IMAGE}', workdir='.', ", "bubblewrap": "workdir='.', "}


@pytest.mark.parametrize(
    "engines",
    [
        pytest.param(ON_THIS_MACHINE, marks=pytest.mark.install, id="local"),
        pytest.param({"kubernetes": f"image='{TEST_IMAGE}', "}, marks=pytest.mark.cluster, id="kubernetes"),
    ],
)
def test_the_example_is_typed_and_runs(project, tmp_path, engines):
    venv, uv = project.home / "venv", find_uv_bin()
    call(uv, "venv", "--python", sys.executable, venv, cwd=tmp_path)
    package = wheel(repository(tmp_path / "source"))
    call(uv, "pip", "install", "--python", venv, "--constraint", ROOT / "constraints.txt", package, cwd=tmp_path)

    project.write("example.py", EXAMPLE)
    project.write("wrong.py", "import murmur\n\ntext: str = murmur.Sandbox().read_file('a')\nmurmur.Sandbocks\n")
    project.launcher = [sys.executable, "-m", "mypy", "--strict", "--python-executable", venv / "bin/python"]
    *errors, _ = project.mur("example.py", "wrong.py").stdout.splitlines()
    assert [error.partition(": ")[0] for error in errors] == ["wrong.py:3", "wrong.py:4"]

    project.launcher = [venv / "bin/python"]
    for engine, arguments in engines.items():
        project.use_engine(engine)
        project.write("example.py", EXAMPLE.replace("Sandbox(", f"Sandbox({arguments}") + FETCH)
        done, session = project.mur("example.py"), project.sessions()[-1]
        assert (done.stderr, session.event("session_start")["engine"]) == ("", engine)
        assert done.stdout.splitlines() == [
            "0 42 b'print(6 * 7)'",
            "['elsewhere.example.com:80']",
            f"{session.id} {session.folder / 'trace.jsonl'}",
            "b'print(6 * 7)'",
        ]
