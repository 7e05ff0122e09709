"""The official A2A SDK: DatabaseTaskStore on Postgres and a bare httpx tool loop.

Each step is published as a status update. The SDK saves those from a queue, so unlike
the other peers the next step does not wait for the commit.
"""

import gc
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part, TaskState
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette

Json = dict[str, Any]

PARAMETERS = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = [
    {"type": "function", "function": {"name": "lookup", "description": "Look up a key.", "parameters": PARAMETERS}}
]

client = httpx.AsyncClient(
    base_url=os.environ["MOCK_URL"],
    timeout=60,
    limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
)


async def call_model(messages: list[Json]) -> Json:
    content = ""
    calls: dict[int, Json] = {}
    body = {"model": "mock", "stream": True, "messages": messages, "tools": TOOLS}
    async with client.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.raise_for_status().aiter_lines():
            if not line.startswith("data: {"):
                continue
            delta = json.loads(line[6:])["choices"][0]["delta"]
            content += delta.get("content") or ""
            for part in delta.get("tool_calls", []):
                if (index := part.pop("index")) in calls:
                    calls[index]["function"]["arguments"] += part["function"]["arguments"]
                else:
                    calls[index] = part
    return {"role": "assistant", "content": content, "tool_calls": list(calls.values())}


class ToolLoop(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = context.current_task or new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        messages: list[Json] = [{"role": "user", "content": context.get_user_input()}]

        async def record(message: Json) -> None:
            messages.append(message)
            note = updater.new_agent_message([Part(text=json.dumps(message))])
            await updater.update_status(TaskState.TASK_STATE_WORKING, note)

        for _ in range(8):
            reply = await call_model(messages)
            if not reply["tool_calls"]:
                await updater.add_artifact([Part(text=reply["content"])])
                await updater.complete()
                return
            await record(reply)
            for call in reply["tool_calls"]:
                result = await client.post("/tool/lookup", json=json.loads(call["function"]["arguments"]))
                await record({"role": "tool", "tool_call_id": call["id"], "content": result.raise_for_status().text})
        await updater.failed()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


card = AgentCard(
    name="bench",
    description="Looks up keys.",
    version="1",
    supported_interfaces=[
        AgentInterface(
            url=f"http://127.0.0.1:{os.environ['PORT']}/", protocol_binding="JSONRPC", protocol_version="1.0"
        )
    ],
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="lookup", name="lookup", description="Looks up keys.", tags=["lookup"])],
)
engine = create_async_engine(
    os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+asyncpg:"),
    pool_size=int(os.environ["POOL"]),
    max_overflow=0,
)
store = DatabaseTaskStore(engine)


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[None]:
    async with engine.begin() as conn:
        await conn.execute(text("select pg_advisory_xact_lock(1)"))  # One worker migrates at a time.
        await store.initialize()
    gc.freeze()
    yield
    await engine.dispose()


handler = DefaultRequestHandler(ToolLoop(), store, card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")], lifespan=lifespan)
