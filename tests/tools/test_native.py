"""Native tools, the editor and skills, in a real sandbox."""

import hashlib
import json
import os
import re

import pytest

from tests.support.project import bash
from tests.support.providers import Anthropic
from tests.tools.kits import built_in, call, hook, hosted, local, scripted, section


def statuses(session):
    return [each["status"] for each in session.events("tool_call")]


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_an_installed_tool_runs_in_the_sandbox_with_its_files_and_config(project, engine):
    project.use_engine(engine)
    program = """
        import hashlib, socket
        table = open(os.path.dirname(sys.argv[0]) + "/../lib/table", "rb").read()
        facts = [json.loads(given["data"]), os.getcwd(), socket.gethostname(), hashlib.sha256(table).hexdigest()]
        facts += map(os.environ.get, ["MURMUR_ARTIFACT_CONFIG", "COLOUR", "UNLISTED", "GITHUB_TOKEN"])
        print(json.dumps({"status": "passed", "summary": "unused", "data": facts}))
    """
    local(project, "probe", program, requires_files=["lib"])
    table = project.write("probe/lib/table", os.urandom(3 << 20)).read_bytes()
    entry = {"name": "probe", "version": "1.0.0", "config": {"depth": 2}}
    grants = {"env": {"allow": ["COLOUR", "GITHUB_TOKEN"]}}
    scripted(project, [call("probe", text="é"), "done"], entry, capabilities=grants)
    assert "probe@1.0.0 is not installed" in project.mur("run", "--task", "Go.").stderr
    assert project.sessions() == []

    project.mur("build", "probe")
    project.mur("install", "./probe/probe-1.0.0.mur.zip")
    done = project.mur("run", "--task", "Go.", env={"COLOUR": "red", "UNLISTED": "x", "GITHUB_TOKEN": "secret"})
    assert "GITHUB_TOKEN is kept from commands" in done.stderr
    (session,) = project.sessions()
    facts = [{"text": "é"}, "/workspace", "sandbox", hashlib.sha256(table).hexdigest()]
    assert json.loads(session.outputs[0]) == [*facts, '{"depth":2}', "red", None, None]
    assert session.event("session_start")["tools_declared"] == ["bash", "probe"]
    assert session.events("shell") == []


def test_whatever_a_tool_does_the_model_is_told_and_the_task_goes_on(project):
    cases = [
        ('echo \'{"status":"failed","summary":"no such row"}\'', "error", "no such row"),
        ("echo plain", "ok", "plain"),
        ("echo '{\"rows\": NaN}'", "ok", '{"rows": NaN}'),
        ("true", "ok", "(no output)"),
        ("echo why >&2; exit 3", "error", "exit code 3.\nwhy"),
        ("seq 100000", "ok", "characters were cut here"),
        ("yes", "error", "it wrote over 16 MiB"),
        ("yes >&2", "error", "deadline of 3 s"),
    ]
    tool = local(project, "obey", "os.execlp('sh', 'sh', '-c', json.loads(given['data'])['script'])")
    replies = [call("obey", script=script) for script, _, _ in cases]
    scripted(project, [*replies, "done"], tool, capabilities={"limits": {"deadline_seconds": 3}})
    session = project.run()
    assert statuses(session) == [status for _, status, _ in cases]
    for output, (_, _, words) in zip(session.outputs, cases, strict=True):
        assert words in output
        assert len(output) < 70_000


def test_a_program_that_cannot_start_is_explained(project):
    project.use_engine("bubblewrap")
    entries = (
        local(project, "bare", ""),
        local(project, "dos", "#!/bin/sh\r\n"),
        hook(project, "watch", "", "on-task-end"),
    )
    for name in ("bare", "watch"):
        project.write(f"{name}/bin/{name}", "echo hello\n")
    scripted(project, [call("bare"), call("dos"), "done"], *entries)
    stderr = project.mur("run", "--task", "Go.").stderr
    bare, dos = project.sessions()[0].outputs
    assert "must begin with a line such as #!/bin/sh" in bare
    assert "must not end in CRLF" in dos
    assert re.search("the hook watch failed.* must begin with a line such as #!/bin/sh", stderr)


def edit(operation, **arguments):
    return call("murmur-tool-editor", operation=operation, **arguments)


def test_the_editor_changes_only_what_is_there_exactly_once(project):
    project.write("work/dos.txt", b"caf\xe9\r\none\r\ntwo\r\n").chmod(0o755)
    project.write("work/long.txt", "".join(f"line {number}\n" for number in range(1, 9001)))
    project.write("work/frozen/a.txt", "kept")
    steps = [
        (edit("write_file", path="src/a.py", content="x = 1\ny = 1\naaa\n"), "ok", "Wrote 16 bytes"),
        (edit("replace_in_file", path="src/a.py", old_string="z", new_string=""), "error", "is not in src/a.py"),
        (edit("replace_in_file", path="src/a.py", old_string="= 1", new_string=""), "error", "again on line 2"),
        (edit("replace_in_file", path="src/a.py", old_string="aa", new_string=""), "error", "not unique"),
        (edit("replace_in_file", path="src/a.py", old_string="y = 1", new_string="y = 2"), "ok", "at line 2"),
        (edit("replace_in_file", path="dos.txt", old_string="one\ntwo", new_string="1\n2"), "ok", "at line 2"),
        (edit("read_file", path="src/a.py"), "ok", "x = 1\ny = 2\naaa\n"),
        (edit("read_file", path="long.txt"), "ok", "has 9000 lines. For more, pass start_line"),
        (edit("read_file", path="long.txt", start_line=9000), "ok", "line 9000"),
        (edit("find_in_files", pattern=r"y = \d"), "ok", "src/a.py:2: y = 2"),
        (edit("find_in_files", pattern="("), "error", "not a regular expression"),
        (edit("read_file", path=str(project.folder / "murmur.yaml")), "error", "No such file"),
        (edit("read_file", path="src"), "error", "is not a file"),
        (edit("write_file", path="frozen/a.txt", content=""), "error", "Read-only file system"),
        (edit("write_file", path="src/a.py"), "error", "write_file needs content"),
        (edit("delete"), "error", "operation must be one of"),
    ]
    grants = {"shell": None, "filesystem": {"read_only": ["frozen"]}}
    scripted(project, [*(step for step, _, _ in steps), "done"], built_in("tool-editor"), capabilities=grants)
    session = project.run("--workdir", "work")
    for output, (_, _, words) in zip(session.outputs, steps, strict=True):
        assert words in output
    assert statuses(session) == [status for _, status, _ in steps]
    dos = project.folder / "work/dos.txt"
    assert (dos.read_bytes(), dos.stat().st_mode & 0o777) == (b"caf\xe9\r\n1\r\n2\r\n", 0o755)
    assert (project.folder / "work/frozen/a.txt").read_text() == "kept"


def test_a_skill_is_read_on_demand_and_a_prompt_is_not_callable(project):
    style = project.write("style/SKILL.md", "---\ndescription: How we write.\n---\nUse short words.\n").read_text()
    project.write("persona/SKILL.md", "You are terse.\n")
    project.mur("build", "--skill", "persona")
    project.mur("install", next(project.folder.rglob("persona-0.1.0.mur.zip")))
    skills = [{"name": "style", "source": "style"}, {"name": "persona", "version": "0.1.0"}]
    with Anthropic([call("style"), bash("true"), "Done."]) as provider:
        entries = (each | {"runtime": "skill"} for each in skills)
        hosted(project, provider, *entries, inference={"system_prompt_artifact": "persona"})
        assert project.mur("validate").stderr == ""
        assert "skills: 2 installed" in project.mur("run", "-v", "--task", "Go.").stdout
    first, second, _ = (request.body for request in provider.requests)
    assert [tool["name"] for tool in first["tools"]] == ["bash", "style"]
    assert first["tools"][1]["description"].endswith("How we write.")
    assert first["system"][0]["text"].endswith("You are terse.\n")
    assert second["messages"][-1]["content"][0]["content"] == style
    assert project.sessions()[0].event("session_end")["total_tool_calls"] == 1
    assert "turn 0  style" in section(project, "Skill calls")


@pytest.mark.parametrize("engine", ["docker", "bubblewrap"])
def test_the_editor_does_not_run_on_the_projects_python(project, engine):
    project.use_engine(engine)
    project.write("work/.venv/bin/python3", "#!/bin/sh\necho broken; exit 1\n").chmod(0o755)
    replies = [bash("python3"), edit("write_file", path="é.txt", content="é"), "done"]
    scripted(project, replies, built_in("tool-editor"))
    assert project.run("--workdir", "work").stdouts[0] == "broken"
    assert (project.folder / "work/é.txt").read_text() == "é"


def test_a_tool_gets_a_key_that_the_manifest_sets_but_not_one_of_the_hosts(project):
    tool = local(project, "probe", "print(*map(os.environ.get, ['FAKE_API_KEY', 'REAL_API_KEY', 'LANG', 'LC_ALL']))")
    sandbox = {"env": {"FAKE_API_KEY": "for-tests", "LANG": "C.utf8"}}
    grants = {"env": {"allow": ["FAKE_API_KEY", "REAL_API_KEY"]}}
    scripted(project, [call("probe"), "done"], tool, sandbox=sandbox, capabilities=grants)
    session = project.run(env={"FAKE_API_KEY": "the-hosts", "REAL_API_KEY": "the-hosts"})
    assert session.outputs[0].split() == ["for-tests", "None", "C.utf8", "None"]


def test_two_tools_with_one_name_are_refused(project):
    scripted(project, ["done"], local(project, "bash", "pass"))
    assert "another tool is named bash" in project.mur("run", "--task", "Go.").stderr
    assert project.sessions() == []


def test_the_end_of_a_secret_is_masked_where_a_tools_stderr_is_cut(project):
    tool = local(project, "noisy", "sys.stderr.write(os.environ['TOKEN'].ljust(16384 + 5, '.')); sys.exit(1)")
    scripted(project, [call("noisy"), "done"], tool, sandbox={"secrets": {"TOKEN": {"value": "${T}", "agent": True}}})
    assert "exit code 1.\n[redacted]..." in project.run(env={"T": "a-token-cut-in-two"}).outputs[0]
