"""Files in with a message, and out with its answer."""

import asyncio

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

from tests.a2a.capsules import HELD, message, note_of
from tests.a2a.test_sdk import sending
from tests.serve.served import TOKENS, attached, files_of, state_of
from tests.support.project import bash

EVERY_BYTE = bytes(range(256))


@pytest.mark.parametrize("version", ["0.3", "1.0"])
def test_the_official_client_sends_a_file_and_gets_one_back(project, server, version):
    project.scripted([bash("cp in/a.bin out/b.png"), "done", HELD])
    served = server("--tokens", "tokens")

    async def scenario():
        async with httpx.AsyncClient(headers={"authorization": f"Bearer {TOKENS['ada']}"}, timeout=60) as http:
            card = await A2ACardResolver(http, f"{served.url}/capsules/tester").get_agent_card()
            (interface,) = [each for each in card.supported_interfaces if each.protocol_version == version]
            del card.supported_interfaces[:]
            card.supported_interfaces.append(interface)
            client = ClientFactory(ClientConfig(httpx_client=http, streaming=True)).create(card)
            request = sending()
            request.message.parts.append(types.Part(raw=EVERY_BYTE, filename="a.bin"))
            first, *_, made, last = [event async for event in client.send_message(request)]
            (part,) = made.artifact_update.artifact.parts
            assert (part.raw, part.filename, part.media_type) == (EVERY_BYTE, "b.png", "image/png")
            assert last.status_update.status.state == types.TaskState.TASK_STATE_COMPLETED
            assert (await client.get_task(types.GetTaskRequest(id=first.task.id))).artifacts[1].parts[0] == part

            stream = client.send_message(sending(context_id=first.task.context_id))
            held = (await anext(stream)).task.id
            served.await_held({"id": held})
            await client.cancel_task(types.CancelTaskRequest(id=held))
            *_, last = [event async for event in stream]
            assert last.status_update.status.state == types.TaskState.TASK_STATE_CANCELED

    asyncio.run(scenario())


@pytest.mark.parametrize("scope", [".", "src"])
def test_a_file_arrives_when_its_task_starts_and_the_model_is_told(project, server, scope):
    copy = bash("cat in/trace.jsonl")
    project.scripted([copy, "done"], capabilities={"filesystem": {"scope": scope}})
    served = server()
    caller = served.caller()
    tasks = [caller.send(contextId="one", parts=[attached("trace.jsonl", data)]) for data in (b"first", b"second")]
    caller.until(tasks[1], "completed")
    session = served.session_of(tasks[0])
    assert session.stdouts == ["first", "second"]
    assert (session.folder / "task.md").read_text() == "Attached files:\n- in/trace.jsonl"


def test_only_regular_files_that_the_task_changed_come_back(project, server):
    private = project.write("private/key", "not for callers")
    first = (
        f"cd out; mkdir d; echo 1 | tee same d/changed; mkfifo pipe; ln -s {private} link; ln -s {private.parent} up"
    )
    swap = f"mv out gone; ln -s {private.parent} out"
    project.scripted([bash(first), "one", bash("echo 2 > out/d/changed"), "two", bash(swap), "three"])
    caller = server().caller()
    tasks = [caller.send(blocking=True, contextId="one") for _ in range(3)]
    assert list(map(files_of, tasks)) == [{"d/changed": b"1\n", "same": b"1\n"}, {"d/changed": b"2\n"}, {}]
    assert note_of(tasks[0]) == "left out, since only regular files are returned: link, pipe, up"
    assert "message" not in tasks[1]["status"]


def test_a_name_in_any_script_passes_both_ways(project, server):
    names = ["9.41\u202fAM.png", "報告\u3000一", "a\u00a0b", "می\u200cشود", "\u200fא", "👩\u200d💻", "字" * 85]
    project.scripted([bash("cp in/* out"), "done"])
    task = server().caller().send(blocking=True, parts=[attached(name, name.encode()) for name in names])
    assert files_of(task) == {name: name.encode() for name in names}


def test_no_file_is_dropped_in_silence(project, server):
    deep = "d/" * 16
    first = f"cd out; touch $'a\\nb' a%0Ab $'caf\\xe9'; mkdir -p {deep}; touch {deep}low; echo own > result.txt"
    project.scripted([bash(first), "one", bash("echo own > out/result.txt"), "two", "three"])
    caller = server().caller()
    odd, again, none = (caller.send(blocking=True, contextId="one") for _ in range(3))
    assert files_of(odd) == {"a%0Ab": b"", "caf%E9": b"", f"{deep}low": b"", "result.txt": b"own\n"}
    assert note_of(odd) == "left out, since another file has its name: a%0Ab"
    assert (files_of(again), files_of(none)) == ({"result.txt": b"own\n"}, {})


def test_a_folder_that_is_too_deep_to_search_is_named(project, server):
    project.scripted([bash(f"mkdir -p out/{'d/' * 17}"), "done"])
    assert note_of(server().caller().send(blocking=True)).endswith(f"16 folders deep: {'d/' * 17}")


def test_a_working_task_gets_the_files_of_a_later_message(project, server):
    project.scripted([HELD, bash("cp in/late out"), "done"])
    served = server()
    caller = served.caller()
    task = caller.send()
    served.await_held(task)
    assert caller.send(taskId=task["id"], parts=[attached("late", b"1")])["contextId"] == task["contextId"]
    served.release(task)
    assert files_of(caller.until(task, "completed")) == {"late": b"1"}


def test_what_is_over_the_cap_is_left_out_and_named(project, server):
    project.scripted([bash("cd out; cp ../in/full a; truncate -s 9M b"), "one", bash("touch out/{100..200}"), "two"])
    caller = server().caller()
    full = EVERY_BYTE * (8 << 12)
    large = caller.send(blocking=True, contextId="one", parts=[attached("full", full)])
    many = caller.send(blocking=True, contextId="one")
    assert (state_of(large), files_of(large) == {"a": full}, len(files_of(many))) == ("completed", True, 100)
    assert note_of(large) == "left out, since a task returns at most 100 files and 8 MiB: b"
    assert note_of(many).endswith(": 200")


def test_a_bad_file_is_refused_before_any_session_starts(project, server):
    project.scripted()
    served = server()
    caller = served.caller()
    cases = [
        *(([attached(name, b"")], "a file's name") for name in ("../up", "/top", "..", "a\0", "a\nb", "é" * 128)),
        ([attached("a", b"")] * 2, "the same name"),
        ([attached(str(number), b"") for number in range(101)], "more than 100"),
        ([attached("a", bytes(8 << 20)), attached("b", b"x")], "over 8 MiB"),
        ([{"raw": "not base64!"}], "not base64"),
        ([{"url": served.url}], "not fetched"),
        ([{"file": {"uri": served.url}}], "not fetched"),
    ]
    for parts, expected in cases:
        assert expected in caller.call("message/send", message=message(parts=parts))["error"]["message"]
    assert not project.sessions()
