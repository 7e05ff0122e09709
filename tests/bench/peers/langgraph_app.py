"""LangGraph: a model node and a ToolNode, checkpointed to Postgres before each next step."""

import asyncio
import gc
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from langchain_core.messages import BaseMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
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


model = ChatOpenAI(model="mock", base_url=f"{MOCK_URL}/v1", api_key="mock", streaming=True).bind_tools([lookup])


async def call_model(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [await model.ainvoke(state["messages"])]}


async def route(state: MessagesState) -> str:
    # Async, because LangGraph would send a plain function to a thread.
    return tools_condition(state)


builder = StateGraph(MessagesState)
builder.add_node("model", call_model)
builder.add_node("tools", ToolNode([lookup]))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", route)
builder.add_edge("tools", "model")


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
        yield {"graph": builder.compile(checkpointer=saver)}


async def turn(request: Request) -> JSONResponse:
    """Runs a turn in thread `id`; with no `text`, resumes that thread from its checkpoint."""
    body = await request.json()
    state = await request.state.graph.ainvoke(
        {"messages": [("user", body["text"])]} if "text" in body else None,
        {"configurable": {"thread_id": body["id"]}},
        durability="sync",
    )
    return JSONResponse({"text": state["messages"][-1].content})


app = Starlette(routes=[Route("/turn", turn, methods=["POST"])], lifespan=lifespan)
