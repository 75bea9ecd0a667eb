import textwrap

import pytest

from murmur.errors import MurError
from murmur.manifest.capsule import load_capsule
from murmur.manifest.model import model_settings
from murmur.session.preflight import check_capsule

HEAD = """\
name: a
version: 1.10
artifacts:
  - {name: murmur-driver-openai, version: 1, runtime: driver}
inference:
  endpoint: https://api.example.test
  model: m
  driver: {artifact: murmur-driver-openai}
"""  # so what a test appends starts on line 9


@pytest.fixture
def check(project, monkeypatch):
    """Does what `mur validate` does. Returns the capsule and its warnings."""
    monkeypatch.chdir(project.folder)

    def check(text):
        warnings = []
        capsule = load_capsule(project.write("murmur.yaml", text).relative_to(project.folder), warnings.append)
        check_capsule(capsule, warnings.append)
        return capsule, [f"{warning.message} | {warning.hint}" for warning in warnings]

    return check


def test_validate_needs_no_engine_and_no_key(project):
    project.write("agent.yaml", HEAD + "  api_key: ${UNSET_KEY}\n")
    done = project.mur("validate", "agent.yaml", env={"DOCKER_HOST": "unix:///nowhere", "PATH": ""})
    assert (done.returncode, done.stdout) == (0, "agent.yaml is valid: a v1.10\n")
    assert done.stderr.startswith("warning: agent.yaml:9: inference.api_key: the variable UNSET_KEY is not set")


def test_every_error_is_shown_with_its_code_place_and_fix(project):
    project.write("murmur.yaml", HEAD.replace("model:", "modle:").replace("name: a", "") + "trace: {capture: all}\n")
    done = project.mur("validate")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == textwrap.dedent("""\
        warning: murmur.yaml:7: inference.modle: unknown key, ignored
          hint: did you mean inference.model?
        error[E-MAN-001]: murmur.yaml:1: name: is required
          hint: add `name: my-agent`
        error[E-MAN-001]: murmur.yaml:5: inference.model: is required
          hint: add `model: claude-sonnet-5`
        error[E-MAN-003]: murmur.yaml:9: trace.capture: must be 'none', 'meta' or 'content', not 'all'
          hint: write `capture: meta`, for example
        """)


def with_artifact(entry):
    return HEAD.replace("inference:", f"  - {entry}\ninference:")


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        (HEAD.replace("name: a", "name: ' '"), "E-MAN-001", ":1: name: is blank"),
        (HEAD + "name: b", "E-MAN-002", ":9: name: repeated; it is also on line 1"),
        (HEAD + "\tmax_turns: 1", "E-MAN-002", ":9: a tab"),
        (HEAD + "trace: [", "E-MAN-002", ":9: did not find expected"),
        (HEAD + "---\nname: b", "E-MAN-002", ":10: a second YAML document"),
        (HEAD + "x: &x [*x]", "E-MAN-002", "an alias of itself"),
        (HEAD + "x: " + "[" * 5000, "E-MAN-002", "nested more than"),
        (HEAD + "  max_turns: 0", "E-MAN-003", ":9: inference.max_turns: must be a number above 0, not 0"),
        (HEAD + "  max_turns: true", "E-MAN-003", "must be a whole number, not true"),
        (
            HEAD + "  system_prompt: a\n  system_prompt_file: b",
            "E-MAN-003",
            ":10: inference.system_prompt_file: cannot",
        ),
        (HEAD + "  system_prompt_artifact: x", "E-MAN-003", "not a declared artifact"),
        (HEAD + "  compaction: {threshold: 1.5}", "E-MAN-003", "threshold: must be a number up to 1"),
        (HEAD + "  transport: process\n  command: claude", "E-MAN-003", ":6: inference.endpoint: does not apply"),
        (HEAD + "  budget: {usd: 5}", "E-MAN-003", "needs prices"),
        (HEAD.replace("https:", "http:"), "E-MAN-003", ":6: inference.endpoint: would send prompts"),
        (HEAD.replace("https://", ""), "E-MAN-003", "is not an http or https URL"),
        (HEAD.replace("  endpoint: https://api.example.test\n", ""), "E-MAN-001", "inference.endpoint: is required"),
        (HEAD + "capabilities:\n  shell: {allow: []}", "E-MAN-003", ":10: capabilities.shell.allow: is empty"),
        (HEAD + "capabilities:\n  shell: {allow: [/bin/sh]}", "E-MAN-003", "not a bare command name"),
        (HEAD + "capabilities:\n  network:\n    allow:\n    - a.test\n    - a.test/v1", "E-CAP-001", ":13: capab"),
        (HEAD + "capabilities: {network: {allow: [localhost]}}", "E-CAP-001", "needs a port"),
        (HEAD + "capabilities: {filesystem: {scope: ../up}}", "E-CAP-002", "not inside the workdir"),
        (HEAD + "capabilities: {filesystem: {read_only: [src/*.py]}}", "E-CAP-002", "is a pattern"),
        (HEAD + "capabilities: {containment: strict}", "E-MAN-003", "'advisory', 'scoped' or 'sealed'"),
        (HEAD + "config: {a: 1}", "E-CAP-010", "belongs to an artifact"),
        (HEAD + "trace: {capture: meta, include_tool_output: true}", "E-MAN-003", "cannot be combined"),
        (HEAD + "trace: {retain: {max_age: soon}}", "E-MAN-003", "is not an age"),
        (HEAD + "sandbox: {image: a, dockerfile: b}", "E-MAN-003", "cannot be combined"),
        (HEAD + "sandbox: {hosts: {a.test: b.test}}", "E-MAN-003", "not an IP address"),
        (HEAD + "sandbox: {mounts: [{source: a, target: /workspace/a}]}", "E-MAN-003", "the sandbox's own"),
        (with_artifact("{name: t}"), "E-MAN-001", ":5: artifacts[1].version: is required"),
        (with_artifact("{name: t, version: 1, runtime: wasm}"), "E-MAN-003", "not its role"),
        (with_artifact("{name: t, source: t}"), "E-MAN-003", "needs local_source"),
        (with_artifact("{name: t, version: 1, runtime: skill, config: {}}"), "E-CAP-010", "takes no config"),
        (with_artifact("{name: t, version: 1, on_overflow: block}"), "E-MAN-003", "only for a hook"),
        ("- a list", "E-MAN-003", ":1: must be a map of keys, not a list"),
        ("", "E-MAN-001", "name: is required"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_broken_rule_is_named(check, text, code, message):
    with pytest.raises(MurError) as failure:
        check(text)
    assert failure.value.code == code
    assert message in failure.value.message


def test_aliases_cannot_multiply_a_small_file(check):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(MurError, match="once aliases are expanded"):
        check("\n".join([HEAD, "l0: &l0 x", *levels]))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("capabilites: {}", "capabilites: unknown key, ignored | did you mean capabilities?"),
        ("max_turns: 3", "did you mean inference.max_turns?"),
        ("network: {allow: [a.test]}", "did you mean capabilities.network.allow?"),
        ("sandbox: {mounts: [{source: ., target: /d, writeable: true}]}", "did you mean sandbox.mounts[0].writable?"),
        ("capabilities: {limits: {instances: 3}}", "capabilities.limits.instances: has no effect"),
        ("exports: [a]", "exports: has no effect"),
        ("trace: {include_tool_output: true}", "write `capture: content`"),
        ("mur_version: 9.9", "mur_version: is 9.9"),
    ],
)
def test_a_key_that_does_nothing_is_never_passed_over_in_silence(check, text, warning):
    (only,) = check(HEAD + text)[1]
    assert only.startswith("murmur.yaml:9: ")
    assert warning in only


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("name: a\nversion: 1\ninference: {transport: process, command: gemini}", "inference.transport"),
        (with_artifact("{name: murmur-tool-git, version: 1}"), "add git to capabilities.shell.allow"),
        (with_artifact("{name: t, version: 1, capabilities: {network: {allow: []}}}"), "cannot be narrowed"),
    ],
    ids=lambda value: value[-20:],
)
def test_what_cannot_be_honoured_is_valid_but_refused_at_launch(project, text, name):
    project.write("murmur.yaml", text)
    validated, launched = project.mur("validate"), project.mur("run", "--task", "Go.")
    assert (validated.returncode, launched.returncode, launched.stdout) == (0, 1, "")
    assert "a launch will be refused" in validated.stderr
    assert name in launched.stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"%YAML 1.2\n---\n{text}...\n",
        lambda text: f"---\n{text}---\n",
        lambda text: text + "lifecycle:\nsandbox:\n  mounts:\n",
        lambda text: text.replace("[on]", "on"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(check, save):
    text = HEAD + "capabilities:\n  shell:\n    allow: [on]\n"
    clean = check(text)[0].manifest
    assert (clean.version, clean.capabilities.shell.allow) == ("1.10", ["on"])
    assert check(save(text))[0].manifest.model_dump() == clean.model_dump()


def test_variables_come_from_the_environment_first_and_then_the_env_file(project, check, monkeypatch):
    project.write(".env", "# keys\nexport FROM_FILE='k e'  # note\nBOTH=file\nTHE_KEY=\"k-1\"\n")
    monkeypatch.setenv("BOTH", "real")
    capsule, _ = check(
        HEAD.replace("model: m", "model: ${FROM_FILE}/${BOTH}/${UNSET:-usual}") + "  api_key: ${THE_KEY}"
    )
    settings = model_settings(capsule)
    assert (settings.model, settings.api_key) == ("k e/real/usual", "k-1")
    assert "k-1" not in repr(capsule) + repr(settings)


def test_a_bad_env_line_is_named_but_not_shown(project):
    project.write("murmur.yaml", HEAD)
    project.write(".env", "A=1\n\nsk-pasted-alone\n")
    done = project.mur("validate")
    assert done.stderr.startswith("error[E-IO-003]: .env:3: not a NAME=value line")
    assert "sk-pasted" not in done.stderr
    assert project.mur("validate", "--no-env-file").returncode == 0


def test_the_older_and_newer_places_of_the_model_settings_both_work(check):
    text = HEAD.replace("runtime: driver", "runtime: driver, gateway: {endpoint: 'http://[::1]:1', api_key: k}")
    capsule, warnings = check(
        text.replace("  endpoint: https://api.example.test\n", "").replace("  driver:", "  provider:")
    )
    settings = model_settings(capsule)
    assert (settings.endpoint, settings.api_key, warnings) == ("http://[::1]:1", "k", [])
