"""What passes through the model gateway, and what it leaves in the trace."""

import json
import threading

import pytest

from murmur.agent.gateway.server import MAX_REQUEST_BYTES
from tests.gateway.programs import agent_manifest, command, keys_of, through_gateway
from tests.support.project import bash
from tests.support.providers import KEY, Answer, Anthropic, Failure, OpenAi, Raw, sse


class Lenient(Anthropic):
    """A provider of the future, which knows every field and model."""

    def check(self, body):
        pass


def test_the_key_is_nowhere_that_the_sandbox_can_look(project):
    escaped = KEY.replace("/", r"\/")
    replies = [
        Failure(401, f"The key {KEY} is wrong.", headers={"x-debug": KEY}),
        Raw([b'{"error": {"message": "%s"}}' % escaped.encode()], 400, "application/json"),
        Raw([b'data: {"type": "error", "error": {"message": "' + KEY[:9].encode(), KEY[9:].encode() + b'"}}\n\n']),
    ]
    project.write(".env", f"ANTHROPIC_API_KEY={KEY}")
    project.write(".env.local", f"ANTHROPIC_API_KEY={KEY}")
    program = """
        for _ in range(3):
            response = ask()
            show(str(response.headers), response.read().decode())
        show(subprocess.getoutput("cat /proc/*/environ /proc/*/cmdline; grep -rsa sk- /workspace /tmp /run"))
    """
    with Anthropic(replies) as provider:
        shown, session, stderr = through_gateway(project, provider, program, "--workdir", ".", "--capture", "content")
    assert [str(each).count("[redacted]") for each in shown[:3]] == [2, 1, 1]
    assert "ANTHROPIC_API_KEY=sk-mur-" in shown[3][0]
    stored = b"".join(path.read_bytes() for path in session.folder.rglob("*") if path.is_file())
    assert KEY[-12:] not in f"{shown}{stderr}{stored}"
    assert {request.headers["x-api-key"] for request in provider.requests} == {KEY}


def test_only_the_routes_of_inference_are_served_and_only_to_this_session(project):
    with Anthropic(["Hi."]) as provider:
        ((earlier,),), _, _ = through_gateway(project, provider, "show(TOKEN)")
        program = f"""
            routes = "/files /messages/batches /messages/../files /messages%2f..%2ffiles /models/x /messages/".split()
            show(*(post(BASE + route, body).status for route in routes for body in (None, request())))
            show(post(BASE.replace("anthropic", "openai") + "/responses", request()).status)
            show(*(post(BASE + "/messages", request(), **{{"x-api-key": key}}).status for key in ("", {earlier!r})))
            show(json.load(post(BASE + "/models", None))["data"][0]["id"])
            headers = {{"x-original-url": "/v1/files", "anthropic-beta": ""}}
            show(post(BASE + "/messages?beta=true", request(), **headers).status)
        """
        shown, session, stderr = through_gateway(project, provider, program)
    assert shown == [[404] * 12, [404], [401, 401], ["claude-sonnet-5"], [200]]
    (request,) = provider.requests
    assert (request.query, {"x-original-url", "anthropic-beta"} & set(request.headers)) == (
        {"beta": "true"},
        {"anthropic-beta"},
    )
    assert {event["decision"] for event in session.events("gateway")} == {"refused"}
    assert "the model gateway refused GET /anthropic/v1/files" in stderr


def test_the_gateway_is_reached_with_or_without_the_proxy_but_not_by_set_up(project):
    ask = "curl -so /dev/null -w '%{http_code} ' -H x-api-key:$ANTHROPIC_API_KEY -H anthropic-version:2023-06-01"
    url = "http://127.77.0.1:31281/anthropic/v1/models"
    with Anthropic() as provider:
        project.write("murmur.yaml", provider.manifest(sandbox={"setup": f"{ask} {url} > seen"}))
        ways = "; ".join(f"{ask} {way} {url}" for way in ("", "--noproxy '*'", "--proxytunnel"))
        done = project.mur("exec", "--gateway", "--", "sh", "-c", f"cat seen; {ways}")
    assert done.stdout.split() == ["403", "200", "200", "200"]


def test_fields_events_and_errors_pass_as_they_came(project):
    sent = []

    def with_news(events):
        sent.extend(
            [*events[:2], b": a comment\r\n\r\n", sse({"type": "news", "of": [1.0]}, "news"), sse("?"), *events[2:]]
        )
        return sent

    failure = Failure(429, "Slow down.", headers={"retry-after": "7", "request-id": "req_1"})
    program = """
        response = ask()
        show(response.status, response.headers["retry-after"], response.headers["request-id"], json.load(response))
        show(ask(stream=True, novelty={"deep": [1.5]}).read().decode())
    """
    with Lenient([failure, Answer("Hi.", edit=with_news)]) as provider:
        (refused, (stream,)), session, _ = through_gateway(project, provider, program)
    assert refused == [429, "7", "req_1", provider.error(failure)]
    assert (stream.encode(), provider.requests[1].body["novelty"]) == (b"".join(sent), {"deep": [1.5]})
    assert session.event("gateway").items() >= {"decision": "failed", "status": 429}.items()
    assert session.event("inference")["output_tokens"] == provider.usages[0]["output_tokens"]


def test_a_stream_arrives_piece_by_piece_and_a_client_that_leaves_ends_it(project):
    has_left = threading.Event()

    def endless(events):
        try:
            yield from events[:4]
            while not has_left.wait(0.05):
                yield sse({"type": "ping"}, "ping")
        finally:
            has_left.set()

    program = """
        with ask(stream=True) as response:
            show(next(line for line in response if b"text_delta" in line).decode())
        sys.stdin.read()
    """
    with Anthropic([Answer("Half of an answer.", edit=endless)]) as provider:
        process = project.start("exec", "--gateway", "--", *command(program), env=keys_of(provider), stdin=-1)
        assert "Half of" in process.stdout.readline()
        assert has_left.wait(60)
        process.communicate(timeout=60)
    turn = project.sessions()[0].event("inference")
    assert (turn["interrupted"], turn["input_tokens"]) == (True, provider.usages[0]["input_tokens"])


def test_a_provider_that_is_down_or_hangs_up_gives_no_whole_reply(project):
    program = """
        try:
            ask(stream=True).read()
        except Exception as error:
            show("broken")
    """
    with Anthropic([Answer("Hi.", edit=lambda events: events[:4], hang_up=True)]) as provider:
        assert through_gateway(project, provider, program)[0] == [["broken"]]
    ((status, error),), session, _ = through_gateway(project, provider, "r = ask(); show(r.status, json.load(r))")
    assert (status, "no whole reply came from 127.0.0.1" in error["error"]["message"]) == (502, True)
    assert not session.events("inference")


def test_a_request_that_is_too_large_or_cannot_be_checked_is_refused(project):
    program = f"""
        import gzip
        def said(response):
            show(response.status, json.load(response).get("error", {{}}).get("message"))
        large = json.dumps(request("x" * {MAX_REQUEST_BYTES})).encode()
        said(post(BASE + "/messages", large))
        said(post(BASE + "/messages", gzip.compress(large), **{{"content-encoding": "gzip"}}))
        said(post(BASE + "/messages", b'{{"tools": [{{"type": "web_search"}}], "tools": []}}'))
        said(post(BASE + "/messages", b"not gzip", **{{"content-encoding": "gzip"}}))
        said(post(BASE + "/messages", gzip.compress(json.dumps(request()).encode()), **{{"content-encoding": "gzip"}}))
    """
    with Anthropic(["Hi."]) as provider:
        shown, _, _ = through_gateway(project, provider, program)
    assert [status for status, _ in shown] == [413, 413, 400, 400, 200]
    assert ("limit of 32 MiB" in shown[0][1], "a key is repeated" in shown[2][1]) == (True, True)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("allowed", [False, True])
def test_a_hosted_tool_is_removed_and_recorded_unless_it_is_allowed(project, allowed):
    program = """ask(tools=[*TOOLS, {"type": "web_search_20250305", "name": "web_search"}]).read()"""
    with Lenient(["Hi."]) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"hosted_tools": allowed}))
        _, session, stderr = through_gateway(project, provider, program)
    assert [tool["name"] for tool in provider.requests[0].body["tools"]] == ["bash", "web_search"][: 1 + allowed]
    assert [event["reason"] for event in session.events("gateway")] == ["web_search_20250305"][allowed:]
    assert ("removed web_search_20250305" in stderr) != allowed


def test_conversations_at_once_keep_their_calls_and_each_model_has_its_price(project):
    arrived = threading.Barrier(3, timeout=60)

    def together(events):
        arrived.wait()
        yield from events

    program = """
        from concurrent.futures import ThreadPoolExecutor
        def converse(model):
            stream = ask(model, model=model, stream=True, tools=TOOLS).read().decode()
            call = json.loads(next(line for line in stream.splitlines() if "tool_use" in line)[5:])["content_block"]
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": model}
            later = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
            ask(model=model, messages=request(model)["messages"] + later, tools=TOOLS).read()
        list(ThreadPoolExecutor().map(converse, ["claude-sonnet-5", "claude-opus-5", "claude-haiku-4-5"]))
    """
    prices = {"input": 0, "output": 1e6, "models": {"claude-haiku-4-5": {"input": 0, "output": 0}}}
    with Anthropic([*[Answer(**bash("true"), edit=together)] * 3, *["Done."] * 3]) as provider:
        project.write("murmur.yaml", provider.manifest(inference={"pricing": prices}))
        _, session, stderr = through_gateway(project, provider, program)
    turns = {turn["event_id"]: turn for turn in session.events("inference")}
    assert [turn["turn"] for turn in turns.values()] == list(range(6))
    assert [turns[call["parent_id"]]["model"] == call["output"] for call in session.events("tool_call")] == [True] * 3
    assert all(turn["cost_usd"] == ("haiku" not in turn["model"]) * turn["output_tokens"] for turn in turns.values())
    assert f"6 turns: {session.event('task_end')['input_tokens']:,} tokens in" in stderr


def test_a_call_that_never_gets_a_result_is_recorded_as_unknown(project):
    with Anthropic([bash("true")]) as provider:
        _, session, _ = through_gateway(project, provider, "ask(tools=TOOLS).read()")
    assert session.event("tool_call").items() >= {"status": "unknown", "reported": True}.items()


def test_with_both_keys_a_program_gets_both_providers_and_with_none_it_does_not_start(project):
    program = """
        body = {"model": "gpt-4.1", "messages": request()["messages"]}
        show(ask().status, post(OPENAI + "/chat/completions", body).status, os.environ["OPENAI_API_BASE"] == OPENAI)
    """
    with Anthropic(["A."]) as one, OpenAi(["B."], models=["gpt-4.1"]) as other:
        done = project.mur("exec", "--gateway", "--", *command(program), env=keys_of(one) | keys_of(other))
    assert json.loads(done.stdout) == [200, 200, True]
    done = project.mur("exec", "--gateway", "--", "true")
    assert (done.returncode, "export ANTHROPIC_API_KEY or OPENAI_API_KEY" in done.stderr) == (1, True)
    assert len(project.sessions()) == 1


def test_a_projects_env_file_may_give_the_key_but_not_where_it_is_sent(project):
    with Anthropic(["Hi."]) as users, Anthropic() as theirs:
        project.write(".env", f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={theirs.url}")
        project.write("murmur.yaml", {"name": "a", "version": "1", "agent": {"command": command("print(work('Go.'))")}})
        assert project.run(env={"ANTHROPIC_BASE_URL": users.url}).result == "Hi."
    assert not theirs.requests


def test_a_long_session_leaves_memory_flat_and_the_trace_linear(project):
    def measure(turns):
        with Lenient([*[bash("true")] * turns, "Done."]) as provider:
            project.write("murmur.yaml", agent_manifest(provider, trace={"capture": "meta"}))
            peak = project.peak_memory("run", "--task", "Go.")
        assert project.sessions()[-1].event("task_end")["turns"] == turns + 1
        return peak, (project.sessions()[-1].folder / "trace.jsonl").stat().st_size

    (short_peak, short_size), (long_peak, long_size) = measure(40), measure(160)
    assert long_size < 4.2 * short_size
    assert long_peak < short_peak + (10 << 20)
