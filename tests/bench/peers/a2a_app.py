"""The official A2A SDK: DatabaseTaskStore on Postgres and a bare httpx tool loop.

Each step is published as a status update. The SDK saves those from a queue, so unlike
the other peers the next step does not wait for the commit.
"""

import gc
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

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


def tool(name: str, description: str, *fields: str) -> Json:
    parameters = {"type": "object", "properties": {field: {"type": "string"} for field in fields}, "required": fields}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


URL = f"http://127.0.0.1:{os.environ['PORT']}"
# The SDK stores tasks and not conversations, so the model's messages have a table of their own.
HISTORY_TABLE = text("create table if not exists history (context text primary key, messages text)")
READ_HISTORY = text("select messages from history where context = :context")
WRITE_HISTORY = text(
    "insert into history values (:context, :messages) on conflict (context) do update set messages = :messages"
)

client = httpx.AsyncClient(
    base_url=os.environ["MOCK_URL"],
    timeout=60,
    limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
)


async def call_model(messages: list[Json], only_tool: Json, streamed_to: TaskUpdater | None) -> Json:
    content = ""
    calls: dict[int, Json] = {}
    body = {"model": "mock", "stream": True, "messages": messages, "tools": [only_tool]}
    async with client.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.raise_for_status().aiter_lines():
            if not line.startswith("data: {"):
                continue
            delta = json.loads(line[6:])["choices"][0]["delta"]
            if streamed_to and delta.get("content"):
                await streamed_to.add_artifact([Part(text=delta["content"])], "answer", append=bool(content))
            content += delta.get("content") or ""
            for part in delta.get("tool_calls", []):
                if (index := part.pop("index")) in calls:
                    calls[index]["function"]["arguments"] += part["function"]["arguments"]
                else:
                    calls[index] = part
    return {"role": "assistant", "content": content, "tool_calls": list(calls.values())}


async def lookup(arguments: Json) -> str:
    return (await client.post("/tool/lookup", json=arguments)).raise_for_status().text


async def call_agent(arguments: Json) -> str:
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": arguments["message"]}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    response = await client.post(f"{URL}/{arguments['agent']}", json=body, headers={"a2a-version": "1.0"})
    return response.json()["result"]["task"]["artifacts"][-1]["parts"][0]["text"]


@dataclass
class ToolLoop(AgentExecutor):
    tool: Json
    run: Callable[[Json], Awaitable[str]]

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        task = context.current_task or new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        is_streamed = context.call_context.state["headers"]["accept"] == "text/event-stream"
        # Only the driver's own contexts go on.
        conversation = {"context": task.context_id} if task.context_id.startswith("key-") else None
        messages: list[Json] = []
        if conversation:
            async with engine.connect() as conn:
                messages = json.loads(await conn.scalar(READ_HISTORY, conversation) or "[]")
        messages.append({"role": "user", "content": context.get_user_input()})

        async def record(message: Json) -> None:
            messages.append(message)
            note = updater.new_agent_message([Part(text=json.dumps(message))])
            await updater.update_status(TaskState.TASK_STATE_WORKING, note)

        while (reply := await call_model(messages, self.tool, updater if is_streamed else None))["tool_calls"]:
            await record(reply)
            for call in reply["tool_calls"]:
                result = await self.run(json.loads(call["function"]["arguments"]))
                await record({"role": "tool", "tool_call_id": call["id"], "content": result})
        if conversation:
            async with engine.begin() as conn:
                await conn.execute(WRITE_HISTORY, {**conversation, "messages": json.dumps([*messages, reply])})
        if not is_streamed:
            await updater.add_artifact([Part(text=reply["content"])])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


card = AgentCard(
    name="bench",
    description="Looks up keys.",
    version="1",
    supported_interfaces=[AgentInterface(url=f"{URL}/clerk", protocol_binding="JSONRPC", protocol_version="1.0")],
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
        await conn.execute(HISTORY_TABLE)
    gc.freeze()
    yield
    await engine.dispose()


agents = {
    "/clerk": ToolLoop(tool("lookup", "Look up a key.", "key"), lookup),
    "/front": ToolLoop(tool("call-agent", "Ask another agent.", "agent", "message"), call_agent),
}
routes = [
    route
    for path, agent in agents.items()
    for route in create_jsonrpc_routes(DefaultRequestHandler(agent, store, card), path)
]
app = Starlette(routes=[*create_agent_card_routes(card), *routes], lifespan=lifespan)
