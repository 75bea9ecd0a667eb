"""The official SDK, as our client and as our peer."""

import asyncio
import socket
import threading
import uuid

import httpx
import pytest
import uvicorn
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.utils import errors
from starlette.applications import Starlette

from murmur.a2a.errors import REASONS, RpcError
from murmur.a2a.methods import error_response
from tests.a2a.capsules import ASKS, HELD, ask, delegate, peers

State = types.TaskState


def sending(text="Go.", **ids):
    parts = [types.Part(text=text)]
    message = types.Message(message_id=uuid.uuid4().hex, role=types.Role.ROLE_USER, parts=parts, **ids)
    return types.SendMessageRequest(message=message)


@pytest.mark.parametrize("version", ["0.3", "1.0"])
def test_the_official_client_drives_a_capsule(capsule, version):
    replies = ["blocked", "streamed", ask("Which?"), "thanks", HELD]
    worker = capsule(replies, artifacts=ASKS, env={"MURMUR_A2A_TOKEN": "a-token-for-this-test"})
    methods = set()

    async def note(request):
        methods.add("/" in request.content.decode().partition('"method":')[2].partition(",")[0])

    async def scenario(http):
        card = await A2ACardResolver(http, worker.url).get_agent_card()
        (interface,) = [each for each in card.supported_interfaces if each.protocol_version == version]
        del card.supported_interfaces[:]
        card.supported_interfaces.append(interface)
        http.event_hooks["request"] = [note]
        plain, streaming = (
            ClientFactory(ClientConfig(httpx_client=http, streaming=streams)).create(card) for streams in (False, True)
        )

        (sent,) = [event async for event in plain.send_message(sending())]
        assert (sent.task.status.state, sent.task.artifacts[0].parts[0].text) == (State.TASK_STATE_COMPLETED, "blocked")
        assert await plain.get_task(types.GetTaskRequest(id=sent.task.id)) == sent.task

        first, *_, artifact, last = [event async for event in streaming.send_message(sending())]
        assert first.task.id == last.status_update.task_id
        assert artifact.artifact_update.artifact.parts[0].text == "streamed"
        assert last.status_update.status.state == State.TASK_STATE_COMPLETED

        asked = [event async for event in streaming.send_message(sending())][-1].status_update
        assert (asked.status.state, asked.status.message.parts[0].text) == (State.TASK_STATE_INPUT_REQUIRED, "Which?")
        (sent,) = [event async for event in plain.send_message(sending("Blue.", task_id=asked.task_id))]
        assert (sent.task.id, sent.task.artifacts[0].parts[0].text) == (asked.task_id, "thanks")

        stream = streaming.send_message(sending())
        held = (await anext(stream)).task.id
        await stream.aclose()
        again = streaming.subscribe(types.SubscribeToTaskRequest(id=held))
        assert (await anext(again)).task.id == held
        await asyncio.sleep(3.2)  # long enough for a heartbeat
        assert (await plain.cancel_task(types.CancelTaskRequest(id=held))).status.state == State.TASK_STATE_CANCELED
        assert [event async for event in again][-1].status_update.status.state == State.TASK_STATE_CANCELED

        with pytest.raises(errors.TaskNotFoundError):
            await anext(streaming.subscribe(types.SubscribeToTaskRequest(id="absent")))
        got = await plain.get_task(types.GetTaskRequest(id=asked.task_id, history_length=2))
        assert [each.parts[0].text for each in got.history] == ["Which?", "Blue."]

        if version == "1.0":
            page = await plain.list_tasks(types.ListTasksRequest(page_size=3))
            rest = await plain.list_tasks(types.ListTasksRequest(page_token=page.next_page_token))
            assert (page.tasks[0].id, page.total_size, len(rest.tasks), rest.next_page_token) == (held, 4, 1, "")
            done = await plain.list_tasks(types.ListTasksRequest(status=State.TASK_STATE_COMPLETED))
            assert len(done.tasks) == 3

    async def main():
        headers = {"authorization": "Bearer a-token-for-this-test"}
        async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
            await scenario(http)

    asyncio.run(main())
    assert methods == {version == "0.3"}  # only its methods have a slash


def test_an_error_is_named_as_the_sdk_names_it():
    theirs = {code: errors.A2A_ERROR_REASONS.get(kind) for kind, code in errors.JSON_RPC_ERROR_CODE_MAP.items()}
    for code in REASONS:
        (detail,) = error_response(1, RpcError(code, "no"))["error"]["data"]
        assert (detail["reason"], detail["domain"]) == (theirs[code], "a2a-protocol.org")


class Shouter(AgentExecutor):
    async def execute(self, context, event_queue):
        status = types.TaskStatus(state=State.TASK_STATE_SUBMITTED)
        await event_queue.enqueue_event(types.Task(id=context.task_id, context_id=context.context_id, status=status))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await asyncio.sleep(0.1)
        if context.get_user_input() == "fail":
            await updater.failed(updater.new_agent_message([types.Part(text="as asked")]))
        else:
            await updater.add_artifact([types.Part(text=context.get_user_input().upper() + context.tenant)])
            await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


@pytest.mark.parametrize(("version", "tenant"), [("0.3", ""), ("1.0", "acme"), ("1.1", "")])
def test_a_capsule_calls_an_agent_that_the_sdk_serves(project, version, tenant):
    listening = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listening.getsockname()[1]}"
    interface = types.AgentInterface(
        url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version=version, tenant=tenant
    )
    card = types.AgentCard(name="shouter", description="Shouts.", version="1", supported_interfaces=[interface])
    handler = DefaultRequestHandler(Shouter(), InMemoryTaskStore(), card)
    rpc = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=version == "0.3")
    server = uvicorn.Server(uvicorn.Config(Starlette(routes=[*create_agent_card_routes(card), *rpc]), log_config=None))
    threading.Thread(target=server.run, args=([listening],), daemon=True).start()
    try:
        replies = [delegate("shouter", text="hello"), delegate("shouter", text="fail"), "done"]
        project.scripted(replies, capabilities=peers(shouter=url))
        assert project.run().outputs == [f"HELLO{tenant}", "The task of shouter is failed: as asked"]
    finally:
        server.should_exit = True
