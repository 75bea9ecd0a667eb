import os
import zipfile

import pytest
import yaml

from tests.artifacts.samples import PROGRAM, declare, fails, pins, sha256, stored, succeeds, tool


def write_tool(project, folder=".", **keys):
    project.write(f"{folder}/murmur.yaml", {"name": "count", "version": "1.0.0"} | keys)
    project.write(f"{folder}/bin/count", PROGRAM)


def test_a_tool_is_built_published_and_installed_with_no_network(project, github):
    write_tool(project, "count", requires_files=["lib/"])
    for name in ("lib/words.py", "lib/.env", "lib/__pycache__/words.pyc", "notes.txt"):
        project.write(f"count/{name}", "x")
    assert succeeds(project, "build", "count").stdout == "Built artifact: count/count-1.0.0.mur.zip\n"
    built = project.folder / "count/count-1.0.0.mur.zip"
    with zipfile.ZipFile(built) as archive:
        modes = {entry.filename: entry.external_attr >> 16 & 0o777 for entry in archive.infolist()}
    assert modes == {"bin/count": 0o755, "lib/words.py": 0o644, "murmur.yaml": 0o644}

    assert succeeds(project, "publish", cwd=built.parent).stdout == "Published count@1.0.0\n"
    declare(project, "count")
    assert succeeds(project, "install").stdout == "Installed count@1.0.0\n"
    assert stored(project.folder).read_bytes() == stored(project.home).read_bytes() == built.read_bytes()
    assert pins(project) == {"count": ("1.0.0", {"any": sha256(built.read_bytes())})}
    assert not github.requests


def test_the_same_files_build_to_the_same_bytes(project):
    project.start_cold()
    write_tool(project)
    succeeds(project, "build", "--output", "first.zip")
    os.utime(project.folder / "bin/count", (0, 0))
    (project.folder / "murmur.yaml").chmod(0o600)
    succeeds(project, "build", "--output", "dist")
    assert (project.folder / "first.zip").read_bytes() == (project.folder / "dist/count-1.0.0.mur.zip").read_bytes()


def test_a_bare_skill_is_wrapped_with_its_front_matter(project):
    project.write("notes/SKILL.md", "\ufeff---\r\nname: review\r\ndescription: Reviews code\r\n---\r\nBe kind.\r\n")
    succeeds(project, "build", "--skill", "notes")
    with zipfile.ZipFile(project.folder / "notes/review-0.1.0.mur.zip") as archive:
        manifest = yaml.safe_load(archive.read("murmur.yaml"))
        assert archive.read("skill.md").endswith(b"---\nBe kind.\n")
    assert manifest == {"name": "review", "version": "0.1.0", "runtime": "skill", "description": "Reviews code"}


@pytest.mark.parametrize(
    ("keys", "code", "text"),
    [
        ({"name": "Count Words"}, "E-BLD-001", "murmur.yaml:1: name"),
        ({"version": "latest"}, "E-REG-004", "murmur.yaml:2: version"),
        ({"requires_files": ["../secret"]}, "E-BLD-002", "murmur.yaml:4: requires_files[0]"),
        ({"requires_files": ["linked/murmur.yaml"]}, "E-BLD-002", "linked is a link"),
        ({"requires_files": ["absent"]}, "E-BLD-003", "absent is not there"),
        ({"name": "other"}, "E-BLD-003", "has no bin/other"),
        ({"runtime": "skill"}, "E-BLD-003", "has no skill.md"),
        ({"input_schema": "{oops"}, "E-MAN-003", "murmur.yaml:3: input_schema: is not JSON"),
        ({"runtime": "hook", "execution_mode": "async", "commit_policy": "deny"}, "E-MAN-003", "cannot commit"),
        ({"runtime": "hook", "binding": "on-task-end", "commit_policy": "deny"}, "E-MAN-003", "on-tool-call"),
        ({"inference": {"model": "m"}}, "E-BLD-003", "this is a capsule's manifest"),
        ({"implementation": "wasm"}, "E-RUN-008", "count@1.0.0 is WASM"),
    ],
)
def test_a_faulty_artifact_is_not_built(project, keys, code, text):
    write_tool(project, **keys)
    (project.folder / "linked").symlink_to(".")
    assert text in fails(project, code, "build")
    assert not list(project.folder.glob("*.zip"))


def test_a_published_version_never_changes(project):
    succeeds(project, "publish", project.write("a.mur.zip", tool()))
    changed = project.write("b.mur.zip", tool(description="new"))
    fails(project, "E-REG-003", "publish", changed)
    fails(project, "E-REG-003", "install", "-g", changed)
    assert stored(project.home).read_bytes() == tool()


def test_publish_takes_the_folder_that_build_took(project):
    write_tool(project, "count")
    assert "`mur build` makes it" in project.mur("publish", "count").stderr
    succeeds(project, "build", "count")
    assert succeeds(project, "publish", "count").stdout == "Published count@1.0.0\n"
