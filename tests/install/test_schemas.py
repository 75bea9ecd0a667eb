import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator
from pydantic import ValidationError

from murmur.manifest.document import read_document
from murmur.manifest.fields import Section
from murmur.schemas import FILES, json_schema
from murmur_cli.init.commands import PROVIDERS, init

ROOT = Path(__file__).parents[2]
HEAD = {"manifest": "name: a\nversion: 1.10\n", "rig": "members: {a: a.yaml}\n"}
SAMPLES = "[null, true, 0, 1, 0.5, word, '${VAR}', 14d, 02 H, on, dead, a -> b, [], [word], [1], {}]"


def stored(name):
    return json.loads((ROOT / "docs" / "schemas" / f"{name}.json").read_text())


def faults(name, data):
    return [error.message for error in Draft7Validator(stored(name)).iter_errors(data)]


@pytest.mark.parametrize("name", FILES)
def test_the_stored_schema_is_current(name):
    Draft7Validator.check_schema(stored(name))
    assert stored(name) == json_schema(name), "run `make schemas`"


def test_the_command_prints_it(project):
    assert json.loads(project.mur("schema", "rig").stdout) == stored("rig")


def test_every_example_and_template_is_accepted(tmp_path):
    for provider in PROVIDERS:
        init(tmp_path / provider, provider)
    demo = ROOT / "cli/murmur_cli/demo/manifest.yaml"
    files = [*(ROOT / "examples").rglob("*.yaml"), *tmp_path.rglob("*.yaml"), demo]
    documents = {file: read_document(file).data for file in files}
    for page in ("reference/manifest.md", "guides/rigs.md"):
        documents[page] = yaml.safe_load(re.search("```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1])
    found = {
        place: faults("rig" if "members" in data else "manifest", data)
        for place, data in documents.items()
        if "members" in data or ("name" in data and "runtime" not in data)  # not scripts, nor an artifact's own
    }
    assert len(found) >= 20
    assert not {place: errors for place, errors in found.items() if errors}


def sections(above=Section):
    for section in above.__subclasses__():
        yield section
        yield from sections(section)


def accepts(section, data, key=None):
    """With a key, whether that one is right, whatever else is missing."""
    try:
        section.model_validate(data)
    except ValidationError as failure:
        if key is None or any(error["loc"][:1] in ((), (key,)) for error in failure.errors()):
            return False
    return True


@pytest.mark.parametrize("name", FILES)
def test_no_form_that_mur_accepts_is_marked(project, name):
    """Tries each sample for each key of each section, and in place of the whole section."""
    schema = stored(name)
    described = schema["definitions"] | {FILES[name].__name__: schema}
    samples = read_document(project.write("samples.yaml", SAMPLES)).data
    validator, tried = Draft7Validator(schema), 0
    for section in sections():
        if section.__name__ not in described or not re.match(r"murmur\.(manifest|rig|drivers)\.", section.__module__):
            continue
        whole = described[section.__name__]
        properties = whole.get("properties") or whole["anyOf"][0]["properties"]
        assert properties.keys() == section.model_fields.keys()
        for sample in samples:
            places = {key: part for key, part in properties.items() if accepts(section, {key: sample}, key)}
            places |= {"itself": whole} if accepts(section, sample) else {}
            for key, part in places.items():
                assert validator.evolve(schema=part).is_valid(sample), (section, key, sample)
            tried += len(places)
    assert tried > 150


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("manifest", "capabilities: {shell: {allow: bash}, network: {allow: , peers: {b: '${B}'}}, env: }", None),
        ("manifest", "artifacts: {name: a, mcp: {command: python3 a.py}}\nsandbox: {setup: [make, make all]}", None),
        ("manifest", "capabilites: {}", "'capabilites' was unexpected"),
        ("manifest", "capabilities: {network: {alow: [a.test]}}", "'alow' was unexpected"),
        ("manifest", "capabilities: {network: {peers: {b: {url: b.test, tokn: x}}}}", "'tokn' was unexpected"),
        ("manifest", "capabilities: {shell: {allow: }}", "None is not of type"),
        ("manifest", "artifacts: [{name: a, version: 1, runtime: hok}]", "hok"),
        ("manifest", "inference: {max_turns: ten}", "ten"),
        ("manifest", "trace: {retain: {max_age: 14 days}}", "14 days"),
        ("rig", "cases: {name: a, message: b, given: {a: dead}, expect: {answer: 4, calls: a -> a}}", None),
        ("rig", "cases: [{name: a, message: b, expect: {anser: c}}]", "anser"),
        ("rig", "cases: [{name: a, message: b, expect: {denials: }}]", "denials"),
        ("rig", "cases: [{name: a}]", "'name': 'a'"),
    ],
)
def test_short_forms_pass_and_slips_are_marked(project, name, text, fault):
    data = read_document(project.write("file.yaml", HEAD[name] + text)).data
    errors = Draft7Validator(stored(name)).iter_errors(data)
    said = "".join(map(everything_said, errors))
    if fault:
        assert fault in said
    else:
        assert (said, accepts(FILES[name], data)) == ("", True)


def everything_said(error):
    return error.message + "".join(map(everything_said, error.context))
