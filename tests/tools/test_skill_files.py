"""Which files go with a skill, however it is written and installed."""

import pytest

from tests.support.project import bash
from tests.tools.kits import scripted

LISTING = bash("cd /run/murmur/skills; find . -type f | sort")


@pytest.fixture
def project(project):
    project.use_engine("bubblewrap")
    project.write("forms/SKILL.md", "Read [the notes](notes.md).\n")
    for name in ("notes.md", "more/table.csv", ".env"):
        project.write(f"forms/{name}", "")
    return project


@pytest.mark.parametrize(
    ("manifest", "is_installed", "others"),
    [
        (None, True, ["more/table.csv", "notes.md"]),
        ({}, False, ["more/table.csv", "notes.md"]),
        ({}, True, ["more/table.csv", "notes.md"]),
        ({"requires_files": ["notes.md"]}, True, ["notes.md"]),
    ],
)
def test_a_skill_has_the_files_that_it_lists_or_else_all(project, manifest, is_installed, others):
    entry = {"name": "forms", "version": "0.1.0", "runtime": "skill"}
    if manifest is not None:
        project.write("forms/murmur.yaml", entry | manifest)
    scripted(project, [LISTING, "done"], entry if is_installed else entry | {"source": "forms"})
    if is_installed:
        project.mur("build", *(["--skill"] if manifest is None else []), "forms")
        project.mur("install", "./forms/forms-0.1.0.mur.zip")
    assert project.run().stdouts[0].split() == [f"./forms/{name}" for name in ("SKILL.md", *others)]


def test_a_skill_that_is_the_system_prompt_has_its_files_too(project):
    entry = {"name": "forms", "runtime": "skill", "source": "forms"}
    scripted(project, [LISTING, "done"], entry, inference={"system_prompt_artifact": "forms"})
    session = project.run()
    assert "./forms/notes.md" in session.stdouts[0]
    prompt = session.folder / "blobs" / session.events("inference")[0]["system_sha"]
    assert "start from /run/murmur/skills/forms" in prompt.read_text()


@pytest.mark.parametrize("source", ["SKILL.md", "forms/advice.md"])
def test_a_text_with_no_folder_of_its_own_goes_alone_with_a_warning(project, source):
    project.write(source, "Read [the notes](notes.md).\n")
    project.write("notes.md", "")
    scripted(project, [LISTING, "done"], {"name": "forms", "runtime": "skill", "source": source})
    assert "names notes.md, but only its text goes with the skill" in project.mur("run", "--task", "Go.").stderr
    assert project.sessions()[0].stdouts == [""]
