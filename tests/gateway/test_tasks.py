"""An external agent at work on tasks: its answer, its failures, its limits, its peers and its memory."""

import json

import pytest

from tests.gateway.programs import agent_manifest, command, keys_of
from tests.rig.rigs import case, rig_test, sessions_of, write_rig
from tests.serve.served import Served
from tests.support.project import bash
from tests.support.providers import KEY, Anthropic, Failure

DELEGATE = """
    def rpc(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return json.loads(post(os.environ["MURMUR_MCP_URL"], message).read().removeprefix(b"data:"))["result"]

    assert rpc("initialize", protocolVersion="2025-06-18")["protocolVersion"] == "2025-06-18"
    (tool,) = rpc("tools/list")["tools"]
    arguments = {"peer": "worker", "text": work(sys.stdin.read())}
    print(rpc("tools/call", name=tool["name"], arguments=arguments)["content"][0]["text"])
"""


def failure_of(project, provider, program, **extra):
    project.write("murmur.yaml", agent_manifest(provider, program, **extra))
    end = project.run(status=1).event("task_end")
    return end["exit_status"], end["error"]


def test_the_task_stays_one_argument_and_is_not_in_the_record_of_the_command(project):
    task = """--"; $(touch pwned) {model} {task} '"""
    with Anthropic() as provider:
        project.write("murmur.yaml", agent_manifest(provider, "show(*sys.argv[1:])", "-m={task}", "{model}", "{other}"))
        assert project.mur("run", f"--task={task}").returncode == 0
    (session,) = project.sessions()
    assert json.loads(session.result) == [f"-m={task}", "claude-sonnet-5", "{other}"]
    assert "pwned" not in session.event("shell")["command"]


def test_the_answer_may_be_the_models_last_reply(project):
    with Anthropic(["It is done."]) as provider:
        manifest = agent_manifest(provider, "work('Go.'); print('a long log')")
        project.write("murmur.yaml", manifest | {"agent": manifest["agent"] | {"answer": "reply"}})
        assert project.run().result == "It is done."


@pytest.mark.parametrize(
    ("program", "replies", "reason"),
    [
        ("sys.exit('no config')", [], "python3 exited with 1: no config"),
        (r"sys.exit('error: no such flag\n\nTry --help.')", [], "exited with 1: error: no such flag … Try --help."),
        ("print(work('Go.'))", [Failure(401, "invalid x-api-key")], "the provider answered 401: invalid x-api-key"),
        ("time.sleep(600)", [], "no reply from a model for 2 s"),
        ("import signal; signal.signal(15, signal.SIG_IGN)\nwhile True: ask(); time.sleep(0.7)", [], "no more replies"),
    ],
    ids=["exits", "prints its usage", "exits with 0", "hangs", "tries for ever"],
)
def test_an_agent_that_fails_or_hangs_gives_a_failed_task_that_says_why(project, program, replies, reason):
    limits = {"limits": {"deadline_seconds": 2}} if "sleep" in program else {}
    with Anthropic(replies) as provider:
        status, error = failure_of(project, provider, program, capabilities=limits)
    assert (status, reason in error) == ("failed", True), error


def test_an_agent_that_is_not_in_the_image_is_named(project):
    with Anthropic() as provider:
        project.write("murmur.yaml", provider.manifest(agent={"command": "no-such-agent --yes"}))
        done = project.mur("run", "--task", "Go.")
    assert (done.returncode, "no-such-agent exited with 127" in done.stderr, "sandbox.setup" in done.stderr) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("limit", "status", "turns"),
    [
        ({"max_turns": 3}, "max_turns_reached", 3),
        ({"budget": {"tokens": 1}}, "budget_exhausted", 1),
        ({"budget": {"usd": 0.5}, "pricing": {"input": 1e6, "output": 0}}, "budget_exhausted", 1),
        ({"budget": {"seconds": 1}}, "budget_exhausted", None),
    ],
)
def test_a_limit_stops_an_agent_that_would_go_on(project, limit, status, turns):
    program = "time.sleep(600)" if turns is None else "while True: ask().read()"
    with Anthropic(["Hi."] * 9) as provider:
        assert failure_of(project, provider, program, inference=limit)[0] == status
    assert len(provider.requests) == (turns or 0)


def test_requests_at_once_do_not_pass_max_turns_and_with_none_written_there_is_no_cap(project):
    program = (
        "from concurrent.futures import ThreadPoolExecutor as P; list(P(12).map(lambda _: ask().read(), range(12)))"
    )
    with Anthropic(["Hi."] * 14) as provider:
        assert failure_of(project, provider, program, inference={"max_turns": 2})[0] == "max_turns_reached"
        assert len(provider.requests) == 2
        project.write("murmur.yaml", agent_manifest(provider, program))
        assert project.run().event("task_end")["turns"] == 12


def test_a_resumed_task_is_told_what_was_said_before(project):
    with Anthropic(["It is 7.", "Yes."]) as provider:
        project.write("murmur.yaml", agent_manifest(provider))
        project.run()
        assert project.mur("run", "--resume", "--task", "Sure?").returncode == 0
    text = provider.requests[1].body["messages"][0]["content"]
    assert (text.index("Go.") < text.index("It is 7."), text.endswith("\n\nSure?")) == (True, True)


def test_a_script_can_be_an_agents_model(project):
    project.scripted([bash("echo $((6 * 7))"), "Done."], agent={"command": command("print(work('Go.'))")})
    session = project.run()
    assert (session.outputs, session.result) == (["42"], "Done.")


def test_an_agent_is_served(project):
    with Anthropic([bash("echo hi"), "One.", "Two."]) as provider:
        project.write("murmur.yaml", agent_manifest(provider))
        server = Served(project, ["murmur.yaml"])
        caller = server.caller()
        first = caller.send("First.", blocking=True)
        second = caller.send("Second.", blocking=True, contextId=first["contextId"])
        server.stop()
    assert [task["artifacts"][0]["parts"][0]["text"] for task in (first, second)] == ["One.", "Two."]
    assert "One." in provider.requests[-1].body["messages"][0]["content"]


def test_in_a_rig_an_agent_calls_its_peer_and_is_replayed_until_it_changes(project):
    def write(**inference):
        inference = {"api_key": "${MODEL_KEY}"} | inference
        project.write("lead.yaml", agent_manifest(provider, DELEGATE, inference=inference))
        project.write("worker.yaml", agent_manifest(provider, inference=inference))

    with Anthropic(["Count.", bash("echo 3"), "It is 3."]) as provider:
        write()
        members = {"lead": {"manifest": "lead.yaml", "calls": ["worker"]}, "worker": "worker.yaml"}
        write_rig(project, members, case(answer="It is 3.", calls=["lead -> worker"], tools={"worker": ["bash"]}))
        assert "would be replayed if it existed" in rig_test(project, status=1).stdout
        assert "recorded)" in rig_test(project, "--record", env={"MODEL_KEY": KEY}).stdout
    assert "replayed)" in rig_test(project).stdout
    assert sessions_of(project, "worker")[-1].outputs == ["3"]
    write(model="claude-opus-5")
    assert "the model of lead was claude-sonnet-5" in rig_test(project, status=1).stdout


def test_a_rig_records_nothing_of_an_agent_whose_model_failed(project):
    with Anthropic([Failure(500)]) as provider:
        project.write("one.yaml", agent_manifest(provider))
        write_rig(project, {"one": "one.yaml"}, case(state="failed"))
        assert "nothing was recorded" in rig_test(project, "--record", status=1).stdout
    assert not list(project.folder.glob("rig.recordings/*"))


def test_a_session_at_a_terminal_is_not_replayed(project):
    with Anthropic(["Hi."]) as provider:
        project.mur("exec", "--gateway", "--capture", "content", "--", *command("ask()"), env=keys_of(provider))
    done = project.mur("run", "--replay", "@1")
    assert (done.returncode, "record a session of `mur run`" in done.stderr) == (1, True)


def test_a_strict_replay_does_not_count_the_call_that_its_stop_cut_short(project):
    replies = [bash("date +%N"), bash("sleep 1; echo same"), "Done."]
    project.scripted(replies, agent={"command": command("print(work('Go.'))")})
    done = project.mur("run", "--replay", project.run().id, "--strict")
    assert (done.returncode, "1 of 1 tool results differ" in done.stderr) == (1, True), done.stderr
