"""An agent that is not ours, served by the official SDK. It passes a task through its peers, and shouts the result."""

import json
import os
import uuid
from pathlib import Path

import httpx
import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

PORT, PEERS = int(os.environ["PORT"]), json.loads(os.environ["MURMUR_PEERS"])


class Shouter(AgentExecutor):
    async def execute(self, context, queue):
        headers = context.call_context.state["headers"]
        assert headers["authorization"] == f"Bearer {os.environ['MURMUR_A2A_TOKEN']}"
        text = context.get_user_input()
        for peer in PEERS.values():
            message = {"messageId": uuid.uuid4().hex, "role": "user", "parts": [{"text": text}]}
            params = {"message": message, "configuration": {"blocking": True}}
            async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
                reply = await http.post(
                    peer["url"],
                    json={"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params},
                    headers={"authorization": f"Bearer {peer['token']}", "traceparent": headers["traceparent"]},
                )
            text = reply.json()["result"]["artifacts"][0]["parts"][0]["text"]
        status = types.TaskStatus(state=types.TaskState.TASK_STATE_WORKING)
        await queue.enqueue_event(types.Task(id=context.task_id, context_id=context.context_id, status=status))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.add_artifact([types.Part(text=text.upper())])
        await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


interface = types.AgentInterface(url=f"http://127.0.0.1:{PORT}/", protocol_binding="JSONRPC", protocol_version="1.0")
card = types.AgentCard(name="shouter", version="1", supported_interfaces=[interface])
handler = DefaultRequestHandler(agent_executor=Shouter(), task_store=InMemoryTaskStore(), agent_card=card)
Path("peers.json").write_text(json.dumps(PEERS))
uvicorn.run(Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]), port=PORT)
