import json
import re
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from murmur.errors import MurError, MurErrors
from murmur.manifest.document import parse_document
from murmur.manifest.schema import Manifest
from murmur.manifest.validation import unknown_keys, validate
from murmur.text import decode_text
from tests.fuzz.strategies import damaged, json_values

MANIFEST = b"""\
name: a
version: "1.0"
artifacts:
  - &driver {name: murmur-driver-openai, version: 1, runtime: driver, config: {seed: 1}}
  - {<<: *driver, name: b}
inference:
  endpoint: https://api.example.test
  model: m
  driver: {artifact: murmur-driver-openai}
  pricing: {input: 3, output: 1.5}
  system_prompt: |
    Be brief.
capabilities:
  network: {allow: [a.test], peers: {b: localhost:1}}
sandbox: {hosts: {a.test: 192.0.2.1}, mounts: {source: a, target: /a}}
trace: {retain: {max_age: 1d}}
"""
WORDS = [word.encode() for word in (*"\t\n[]{}*&!|'\"#%?\xa0\x85\u2028", ": ", "- ", "\n---\n", "\\ud800", "1e99", "~")]


@given(json_values, st.sampled_from([None, 2]))
def test_json_means_what_it_means_to_a_json_parser(value, indent):
    text = json.dumps({"value": value}, indent=indent)
    if not re.search(r"e-\d{3}", text):
        assert parse_document(text, Path("a.json")).data == json.loads(text)


@given(st.dictionaries(st.text(max_size=6), st.text() | st.lists(st.text(max_size=6), max_size=3), max_size=4))
def test_quoted_yaml_comes_back_whole_with_the_line_of_each_key(value):
    text = yaml.safe_dump(value, default_style='"')
    document = parse_document(text, Path("a.yaml"))
    assert document.data == value
    assert all(text.split("\n")[document.lines[key,] - 1].startswith(('"', '? "')) for key in value)


@given(damaged(st.just(MANIFEST), WORDS))
def test_a_damaged_manifest_is_valid_or_each_fault_has_a_line(data):
    try:
        document = parse_document(decode_text(data, "a.yaml"), Path("a.yaml"))
        said = [notice.message for notice in unknown_keys(Manifest, document)]
        validate(Manifest, document)
    except MurError as error:
        said = [each.message for each in (error.errors if isinstance(error, MurErrors) else [error])]
    for message in said:
        assert re.match(r"a\.yaml:\d+: ", message)
        assert not re.search("Value error|Input should", message)
