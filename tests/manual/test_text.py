"""What the pages name is there: commands, flags, keys, links and error codes."""

import re
from urllib.parse import urlsplit

import pytest
import yaml

from murmur.artifacts.lock import _LockFile
from murmur.artifacts.manifest import ArtifactManifest
from murmur.artifacts.registry import _Settings
from murmur.drivers.script import Script
from murmur.manifest.document import parse_document
from murmur.manifest.schema import Manifest
from murmur.manifest.validation import unknown_keys, validate
from murmur.rig.schema import RigFile
from tests.manual.pages import PAGES, REPOSITORY, SHELLS, Page, calls_of_mur
from tests.manual.reference import REFERENCE, mur, reference
from tests.support.project import merged

OTHER_LANGUAGES = ("json", "markdown", "python", "text", "yaml")
ERROR_CODE = r"\bE-[A-Z0-9]+-\d{3}\b"


def unknown_words(words):
    command = mur()
    for word in (word.strip("[]").partition("=")[0] for word in words):
        if command.context_settings.get("ignore_unknown_options"):  # they are an agent's
            return
        if re.match(r"--?[a-z]", word):
            if word not in {"--help", *(name for each in command.params for name in each.opts + each.secondary_opts)}:
                yield word
        elif hasattr(command, "commands") and word[:1].islower():
            command = command.get_command(None, word)
            if not command:
                yield word
                return


def whole_file(block):
    """The schema of a YAML block, and its data, with all that a part of a file leaves out."""
    data = yaml.safe_load(block.text.replace("9f2c…", "9f2c" * 16)) or {}
    if isinstance(data, list):
        return Script, {"replies": data}
    if "lock_version" in data:
        return _LockFile, data
    if "registry" in data:
        return _Settings, data
    if data.keys() & {"members", "cases"}:
        return RigFile, PAGES["guides/rigs.md"].yaml_with("members:") | data
    if data.keys() & {"input_schema", "binding"}:
        return ArtifactManifest, data
    return Manifest, data if block.file else merged(PAGES["reference/manifest.md"].yaml_with("name:"), data)


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_a_page_names_only_what_exists(page):
    assert {block.language for block in page.blocks} <= {"", *SHELLS, *OTHER_LANGUAGES}
    assert all(block.language == "console" for block in page.blocks if re.search(r"(?m)^\$ mur", block.text))

    lines = [*page.code_spans, *(command.text for command in page.commands)]
    assert not [(line, word) for line in lines for call in calls_of_mur(line) for word in unknown_words(call)]

    for schema, data in (whole_file(block) for block in page.blocks if block.language == "yaml"):
        document = parse_document(yaml.safe_dump(data), page.path)
        assert not list(unknown_keys(schema, document))
        validate(schema, document)

    for link in (link for link in map(urlsplit, page.links) if not link.scheme):
        target = page.path.parent / link.path if link.path else page.path
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in Page(target).anchors, link.geturl()


def test_a_misspelt_command_or_flag_is_found():
    calls = calls_of_mur("A=1 mur trace shwo && mur run [--tsak X] -v | mur exec -- ls --color  # mur nothing")
    assert [list(unknown_words(call)) for call in calls] == [["shwo"], ["--tsak"], []]


def test_the_error_codes_are_those_of_the_source():
    sources = (path for folder in ("cli", "orchestrator", "sandbox") for path in (REPOSITORY / folder).rglob("*.py"))
    raised = {code for path in sources for code in re.findall(ERROR_CODE, path.read_text())}
    assert set(re.findall(rf"(?m)^\| `({ERROR_CODE})` \|", PAGES["reference/errors.md"].path.read_text())) == raised
    assert {code for page in PAGES.values() for code in re.findall(ERROR_CODE, page.path.read_text())} == raised


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w/-]+\.md)\)", PAGES["README.md"].path.read_text().partition("## Documentation")[2])
    assert sorted(listed) == sorted(PAGES.keys() - {"README.md"})


def test_the_pages_that_the_source_names_exist():
    sources = (path for folder in ("cli", "orchestrator", "sandbox") for path in (REPOSITORY / folder).rglob("*.py"))
    named = {name for path in sources for name in re.findall(r"docs/([\w/-]+\.md)", path.read_text())}
    assert named
    assert named <= PAGES.keys()


def test_the_command_reference_is_up_to_date():
    assert REFERENCE.read_text() == reference(), "run `python -m tests.promises.surface`"
