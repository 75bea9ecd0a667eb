"""Files as editors, shells and other programs save them."""

import codecs
import json
import re

import pytest
import yaml

from murmur.a2a.errors import RpcError
from murmur.a2a.params import Listing, read_params
from murmur.ages import parse_age
from murmur.artifacts.lock import read_lock
from murmur.drivers.script import read_script
from murmur.errors import MurError
from murmur.manifest.capsule import load_capsule
from murmur.manifest.config import read_settings
from murmur.manifest.document import read_document
from murmur.manifest.fields import NonBlankText, OneOrMany, Section
from murmur.manifest.variables import read_variables
from murmur.rig.plan import load_rig
from murmur.session.first_task import task_from_argument
from murmur.trace.reader import read_events
from tests.support.project import bash
from tests.support.traces import Written


def windows(text):
    return text.replace("\n", "\r\n")


ENCODINGS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: windows(text).encode(),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + windows(text).encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + windows(text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32-be": lambda text: codecs.BOM_UTF32_BE + text.encode("utf-32-be"),
    "joined utf-16": lambda text: b"".join(line.encode("utf-16") for line in text.splitlines(keepends=True)),
    "joined": lambda text: b"".join(codecs.BOM_UTF8 + line for line in text.encode().splitlines(keepends=True)),
}
LAYOUTS = {
    "markers": lambda text: f"%YAML 1.2\n--- # a note\n{text}...\n",
    "empty documents": lambda text: f"---\n---\n{text}---\n# the end\n",
    "indented": lambda text: re.sub("(?m)^", "  ", text),
    "tabs as spaces": lambda text: text.replace(": ", ":\t"),
    "json": lambda text: json.dumps(yaml.safe_load(text), indent=2),
    "one for a list": lambda text: re.sub(r"\[(.*)\]", r"\1", text),
}


class Settings(Section):
    enabled: OneOrMany[NonBlankText] = []  # noqa: RUF012
    other: NonBlankText | None = None


def unexpected(notice):
    raise AssertionError(notice.message)


# By name: the file, keys that may be left empty in it, and what it means.
YAML_FILES = {
    "murmur.yaml": (
        "name: café 😀\nversion: '1'\nartifacts: [{name: t, version: '1'}]\ncapabilities:\n  shell:\n    allow: [sh]\n",
        "  network:\n    allow:\nsandbox:\n",
        lambda path: load_capsule(path, unexpected).manifest,
    ),
    "rig.yaml": (
        "members:\n  a:\n    stub: [café 😀]\ncases: [{name: one, message: Go., expect: {calls: a -> a}}]\n",
        "",
        lambda path: load_rig(path, unexpected).file,
    ),
    "script.yaml": (
        "replies: [{text: café 😀, tool_calls: {name: bash}}]\n",
        "",
        lambda path: read_script(path, unexpected),
    ),
    "murmur.lock": (
        f"lock_version: 2\nartifacts: [{{name: t, resolved_version: '1', sha256: {{any: {'a' * 64}, wasm: }}}}]\n",
        "",
        lambda path: read_lock(path.parent),
    ),
    ".murmur/config.yaml": (
        "enabled: [café 😀]\n",
        "other:\n",
        lambda path: read_settings(Settings, unexpected, path.parents[1]),
    ),
}
OTHER_FILES = {
    ".env": ("FIRST=é\nSECOND='two\nlines'\n", lambda path: read_variables(path, unexpected)),
    "task.md": ("Fix the café.\n\n---\nThen stop.\n", lambda path: task_from_argument(str(path)).text),
    "trace.jsonl": (Written().turn(0).call("é 😀").end().data.decode(), lambda path: list(read_events(path))),
}


@pytest.fixture(autouse=True)
def _own_home(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.home))


@pytest.mark.parametrize("name", YAML_FILES)
def test_a_yaml_file_means_the_same_however_it_was_saved(project, name):
    text, empty_keys, read = YAML_FILES[name]
    clean = read(project.write(name, text))
    for form, save in (ENCODINGS | LAYOUTS | {"empty keys": lambda text: text + empty_keys}).items():
        assert read(project.write(name, save(text))) == clean, form


@pytest.mark.parametrize("name", OTHER_FILES)
def test_any_other_file_means_the_same_in_any_encoding(project, name):
    text, read = OTHER_FILES[name]
    clean = read(project.write(name, text))
    for form, save in ENCODINGS.items():
        assert read(project.write(name, save(text))) == clean, form


@pytest.mark.parametrize("name", YAML_FILES)
def test_what_is_ambiguous_is_refused_with_its_cause_and_line(project, name):
    for data, problem in [
        ("a:\n\tb: 1\n", ":2: a tab"),
        ("a:\n  b: 1\n\tc: 1\n", ":3: a tab"),
        (ENCODINGS["utf-16"]("a: 1\nb:\na: 2\n"), ":3: a: repeated; it is also on line 1"),
        ("a: 1\n---\nb: 1\n", ":3: a second YAML document"),
        ("a: 1\n...\n---\nb: 1\n", ":4: a second YAML document"),
        ("a:\xa01\nb: 1\n", ":1: a no-break"),
        ("a: 1\nb:\xa01\nc: 1\n", ":2: a no-break"),
        ("a:\n\xa0\xa0b: 1\n", ":2: a no-break"),
        ("a: 1\n<<<<<<< HEAD\nb: 1\n=======\n", ":2: a merge conflict"),
        ("```yaml\na: 1\n```\n", ":1: a Markdown fence"),
        ("a: 1\nb: !important\n", ":2: a YAML tag"),
        ("a: é\nb: \x1b[0m\n", ":2: a control character"),
        ("a: 1\rb: café\n".encode("cp1252"), ":2: not UTF-8 text"),
        (codecs.BOM_UTF8 + "a: 1\né: 1\n".encode("cp1252"), ":2: not UTF-8 text"),
        (ENCODINGS["utf-16-be"]("a: 1\nb: 1")[:-1], ":2: not UTF-16 text"),
        ("a: 1\n".encode("utf-16-le"), ":1: not text"),
        (b"a\0b\n", ":1: not text"),
        (b"a: 1\n" + "b: 1\n".encode("utf-16-le"), ":2: not text"),
    ]:
        with pytest.raises(MurError, match=re.escape(name + problem)):
            YAML_FILES[name][2](project.write(name, data))


def test_one_value_for_a_list_keeps_its_line_and_merges_with_the_users_own_settings(project):
    with pytest.raises(MurError, match=r"rig\.yaml:5: cases\[0\]\.timeout: must be a number"):
        load_rig(
            project.write("rig.yaml", "members: {a: {stub: b}}\ncases:\n  name: a\n  message: b\n  timeout: c"), print
        )
    (project.home / ".murmur").mkdir()
    (project.home / ".murmur/config.yaml").write_text("enabled: mine")
    project.write(".murmur/config.yaml", "enabled: theirs")
    assert read_settings(Settings, unexpected, project.folder).enabled == ["theirs", "mine"]
    scripts = [read_script(project.write("script.yaml", text), unexpected) for text in ("[Hi.]", "Hi.", "text: Hi.")]
    assert [[reply.text for reply in script.replies] for script in scripts] == [["Hi."]] * 3


def test_valid_yaml_that_libyaml_refuses_is_read(project):
    for text, data in [("{a:, b:[c]}", {"a": None, "b": ["c"]}), ("a: |\n  \tmake\n", {"a": "\tmake\n"})]:
        assert read_document(project.write("a.yaml", text)).data == data


def test_an_age_has_one_form():
    assert [parse_age(text) for text in ("90s", " 30M", "2 h", "07d", "1w")] == [90, 1800, 7200, 604800, 604800]
    assert {parse_age(text) for text in ("", "0h", "7", "1.5h", "-1d", "1y")} == {None}


def test_a_key_that_is_written_with_escapes_stays_out_of_the_sandbox(project):
    project.use_engine("bubblewrap")
    project.scripted([bash("grep -e api_key -e 6789 murmur.yaml"), "done"], inference={"api_key": "KEY"})
    manifest = project.folder / "murmur.yaml"
    manifest.write_text(manifest.read_text().replace("KEY", '"sk\\x2dtest-01234\\\n    56789"'))
    assert project.run("--workdir", ".").stdouts == ['"api_key": "[redacted]"']


def test_a_project_saved_by_powershell_runs_and_its_key_stays_out_of_the_sandbox(project):
    key = "sk-test-0123456789abcdef"
    look = bash("cat murmur.yaml .env | tr -d '\\0' | grep -a -e api_key -e sk-tes[t] -e TOKEN")
    inference = {"api_key": key, "system_prompt_file": "prompt.md"}
    project.scripted([look, "café"], inference=inference)
    for name, text in {"prompt.md": "Be\nbrief é.\n", "task.md": "Look\nround é.\n", ".env": "TOKEN=a\n"}.items():
        project.write(name, text)
    for path in project.folder.iterdir():
        path.write_bytes(ENCODINGS["utf-16"](path.read_text()))
    done = project.mur("run", "--workdir", ".")
    assert done.returncode == 0, done.stderr
    (session,) = project.sessions()
    assert (session.stdouts, session.result.strip()) == (["api_key: [redacted]"], "café")
    project.write("copy.jsonl", ENCODINGS["utf-16-be"]((session.folder / "trace.jsonl").read_text()))
    assert project.mur("trace", "steps", "-v", "copy.jsonl").stdout == project.mur("trace", "steps", "-v").stdout
    bodies = "".join(path.read_text() for path in (session.folder / "blobs").iterdir())
    assert "Look\\nround é." in bodies
    assert "Be\\nbrief é." in bodies.replace("\n", "\\n")


def test_a_variable_that_is_set_twice_takes_its_last_value_with_a_warning(project):
    project.write("murmur.yaml", "name: a\nversion: 1\n")
    path = project.write(".env", "KEY_A=old\nB=1\nB=1\n\nKEY_A=new\n")
    assert read_variables(path, print)["KEY_A"] == "new"
    assert re.findall(r"\.env.*", project.mur("validate").stderr) == [".env:5: KEY_A: repeated; line 1 is ignored"]


def test_a_bad_value_is_worded_alike_on_the_command_line_and_in_a_request(project):
    assert "'--provider': 'bad' is not one of 'anthropic'" in project.mur("init", "--provider", "bad").stderr
    assert project.mur("trace", "report", "--last", "x").stderr.endswith("'--last': must be a whole number\n")
    with pytest.raises(RpcError, match=r"^params\.status: is not a task's state$"):
        read_params(Listing, {"status": "bad"})
