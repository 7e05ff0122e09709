"""LangGraph: a model node and a ToolNode, checkpointed to Postgres before each next step."""

import asyncio
import gc
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.tools import BaseTool, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

MOCK_URL = os.environ["MOCK_URL"]
client = httpx.AsyncClient(
    base_url=MOCK_URL,
    timeout=60,
    limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
)


@tool
async def lookup(key: str) -> str:
    """Look up a key."""
    response = await client.post("/tool/lookup", json={"key": key})
    return response.raise_for_status().text


@tool("call-agent")
async def call_agent(agent: str, message: str) -> str:
    """Ask another agent."""
    return (await subgraph.ainvoke({"messages": [("user", message)]}))["messages"][-1].content


async def route(state: MessagesState) -> str:
    # Async, because LangGraph would send a plain function to a thread.
    return tools_condition(state)


def build(only_tool: BaseTool) -> StateGraph:
    model = ChatOpenAI(model="mock", base_url=f"{MOCK_URL}/v1", api_key="mock", streaming=True)
    bound = model.bind_tools([only_tool])

    async def call_model(state: MessagesState) -> dict[str, list[BaseMessage]]:
        return {"messages": [await bound.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState)
    builder.add_node("model", call_model)
    builder.add_node("tools", ToolNode([only_tool]))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", route)
    builder.add_edge("tools", "model")
    return builder


builders = {"clerk": build(lookup), "front": build(call_agent)}
# It is checkpointed by the graph that calls it.
subgraph = builders["clerk"].compile()
background: set[asyncio.Task[Any]] = set()


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
    async with AsyncConnectionPool(
        os.environ["DATABASE_URL"],
        max_size=int(os.environ["POOL"]),
        kwargs={"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row},
        open=False,
    ) as pool:
        saver = AsyncPostgresSaver(pool)
        async with pool.connection() as conn:
            # One worker migrates at a time. A blocking lock would deadlock CREATE INDEX CONCURRENTLY.
            while not (await (await conn.execute("select pg_try_advisory_lock(1) as ok")).fetchone())["ok"]:
                await asyncio.sleep(0.02)
            await saver.setup()
            await conn.execute("select pg_advisory_unlock(1)")
        gc.freeze()
        yield {"graphs": {name: builder.compile(checkpointer=saver) for name, builder in builders.items()}}


async def read(request: Request) -> tuple[Any, dict[str, Any]]:
    """The graph and its arguments. With no `text`, they resume the thread from its checkpoint."""
    ask = await request.json()
    return request.state.graphs[ask["to"]], {
        "input": {"messages": [("user", ask["text"])]} if "text" in ask else None,
        "config": {"configurable": {"thread_id": ask.get("conversation", ask["id"])}},
        "durability": "sync",
    }


async def turn(request: Request) -> JSONResponse:
    graph, arguments = await read(request)
    return JSONResponse({"text": (await graph.ainvoke(**arguments))["messages"][-1].content})


async def stream(request: Request) -> StreamingResponse:
    graph, arguments = await read(request)
    events = (
        f"data: {json.dumps({'text': chunk.content})}\n\n"
        async for chunk, _ in graph.astream(**arguments, stream_mode="messages")
        if isinstance(chunk, AIMessageChunk) and chunk.content
    )
    return StreamingResponse(events, media_type="text/event-stream")


async def start(request: Request) -> JSONResponse:
    graph, arguments = await read(request)
    task = asyncio.create_task(graph.ainvoke(**arguments))
    background.add(task)
    task.add_done_callback(background.discard)
    return JSONResponse({})


async def result(request: Request) -> JSONResponse:
    graph, arguments = await read(request)
    state = await graph.aget_state(arguments["config"])
    last = state.values.get("messages", [None])[-1]
    if last is None or last.type != "ai" or last.tool_calls:
        return JSONResponse({}, 409)
    return JSONResponse({"text": last.content})


routes = [Route(f"/{handler.__name__}", handler, methods=["POST"]) for handler in (turn, stream, start, result)]
app = Starlette(routes=routes, lifespan=lifespan)
