"""What a launch is given, after `mur` has installed it."""

import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from murmur.artifacts.archive import Archive
from murmur.artifacts.resolve import resolve_artifacts
from murmur.errors import MurError
from murmur.manifest.capsule import load_capsule
from murmur.placeholders import Placeholders
from tests.artifacts.samples import PROGRAM, declare, install, pins, sha256, state, stored, tool, write_lock


@pytest.fixture
def resolve(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.home))
    return lambda: resolve_artifacts(load_capsule(project.folder, print), print)


def refusal(resolve):
    with pytest.raises(MurError) as caught:
        resolve()
    return f"{caught.value.code} {caught.value.message}"


def test_each_kind_of_artifact_comes_with_its_manifest_and_files(project, resolve):
    schema = '{"properties": {"text": {"type": "string"}}}'
    install(project, tool(description="from the project", input_schema=schema))
    install(project, tool(description="from the user"), "-g")
    install(project, tool("guard", runtime="hook", binding="on-shell", commit_policy="deny"), "-g")
    (project.folder / "murmur.lock").unlink()
    project.write("review/SKILL.md", "---\ndescription: Reviews code\n---\nBe kind.\n")
    project.write("mine/murmur.yaml", {"name": "mine", "version": "0.1.0"})
    project.write("mine/bin/mine", PROGRAM)
    declare(
        project,
        "count",
        {"name": "guard", "version": "1.0.0", "runtime": "hook"},
        {"name": "review", "runtime": "skill", "source": "review"},
        {"name": "mine", "source": "mine", "local_source": True},
        "murmur-tool-editor",
    )
    resolved = resolve()
    assert [each.origin for each in resolved] == ["project", "global", "local", "local", "built-in"]
    count, guard, review, mine, _ = (each.package for each in resolved)
    assert count.manifest.description == "from the project"
    assert count.manifest.input_schema == {"type": "object", "properties": {"text": {"type": "string"}}}
    assert (guard.manifest.binding, guard.manifest.commit_policy) == ("on-shell", "deny")
    assert (review.manifest.description, review.skill_text.splitlines()[-1]) == ("Reviews code", "Be kind.")
    assert (mine.files[mine.payload].data, mine.files[mine.payload].executable) == (PROGRAM.encode(), True)
    assert pins(project) == {each.entry.name: ("1.0.0", {"any": each.sha256}) for each in resolved[:2]}


def test_built_ins_load_nothing_slow_and_ignore_the_lock(project):
    declare(project, "murmur-tool-editor")
    write_lock(project, {"any": "a" * 64}, "murmur-tool-editor")
    before = state(project)
    script = """
import pathlib, sys
import tokenize  # from Python 3.15, `inspect` loads it late
from murmur.manifest.capsule import load_capsule
capsule = load_capsule(pathlib.Path(), print)
before = set(sys.modules)
from murmur.artifacts.resolve import resolve_artifacts
assert resolve_artifacts(capsule, print)[0].origin == "built-in"
print(*(name for name in set(sys.modules) - before if not name.startswith("murmur.")))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=project.folder, env=project.env, text=True)
    assert (loaded.split(), state(project)) == ([], before)


def test_a_skill_with_bad_front_matter_still_loads_and_writes_no_lock(project, resolve, capsys):
    project.write("tips.md", "---\ndescription: Use when: always\n---\nBe kind.\n")
    declare(project, {"name": "tips", "runtime": "skill", "source": "tips.md"})
    assert "Be kind." in resolve()[0].package.skill_text
    assert "tips.md:2" in capsys.readouterr().out
    assert state(project) == {}


def test_an_artifact_that_is_not_installed_is_named(project, resolve):
    declare(project, "count")
    assert refusal(resolve) == f"E-RUN-008 {project.folder}/murmur.yaml:4: artifacts[0]: count@1.0.0 is not installed"
    assert state(project) == {}


@pytest.mark.parametrize(
    "pin",
    [
        {"sha": {"any": "a" * 64}},
        {"sha": {"any": sha256(tool())}, "version": "2.0.0"},
        {"sha": {"any": sha256(tool())}, "name": "other"},
        {"sha": {"any": sha256(tool())}, "lock_version": 3},
        {"sha": {"platforms": {"darwin-aarch64": sha256(tool())}}},
        {"sha": {"any": "short"}},
    ],
)
def test_a_lock_that_does_not_pin_this_very_archive_stops_the_launch(project, resolve, pin):
    declare(project, "count")
    install(project, tool())
    write_lock(project, **pin)
    before = state(project)
    assert refusal(resolve).startswith("E-RUN-003")
    assert state(project) == before


def test_an_archive_that_changed_in_the_store_stops_the_launch(project, resolve):
    declare(project, "count")
    install(project, tool())
    changed = tool(description="changed")
    stored(project.folder).write_bytes(changed)
    assert refusal(resolve).startswith("E-REG-002")
    stored(project.folder).with_name("count-1.0.0.sha256").write_text(sha256(changed))
    assert refusal(resolve).startswith("E-RUN-003")


@pytest.mark.parametrize(
    ("keys", "code", "text"),
    [
        ({"implementation": "wasm"}, "E-RUN-008", "mine@1 is WASM"),
        ({"runtime": "tool"}, "E-MAN-003", "is a tool, not a hook"),
        ({"binding": "on-stage"}, "E-CAP-003", "mine@1 is an on-stage hook"),
    ],
)
def test_what_cannot_run_as_declared_is_refused_by_name(project, resolve, keys, code, text):
    project.write("mine/murmur.yaml", {"name": "mine", "version": "1", "runtime": "hook"} | keys)
    project.write("mine/bin/mine", PROGRAM)
    declare(project, {"name": "mine", "runtime": "hook", "source": "mine", "local_source": True})
    assert refusal(resolve).startswith(code)
    assert text in refusal(resolve)
    checked = project.mur("validate")
    assert checked.returncode == 0
    assert any(text in line and line.endswith("`mur run` will be refused") for line in checked.stderr.splitlines())


def test_a_launch_says_why_it_cannot_write_the_lock_beside_a_running_session(project, resolve):
    declare(project, "count")
    install(project, tool(), "-g")
    session = Placeholders()
    for name in ("murmur.lock", ".murmur"):
        session.hold(project.folder / name)
    assert "a running session holds its place" in refusal(resolve)
    session.release()
    assert resolve()[0].origin == "global"


@given(st.dictionaries(st.integers(0, len(tool()) - 1), st.integers(0, 255), min_size=1, max_size=4))
@settings(max_examples=1000)
def test_a_garbled_archive_is_refused_or_has_its_true_contents(changes):
    garbled = bytes(changes.get(index, byte) for index, byte in enumerate(tool()))
    with suppress(MurError):
        assert Archive(garbled, "any", "garbled").package.files["bin/count"].data == PROGRAM.encode()
