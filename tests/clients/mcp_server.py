"""A server made with the official MCP SDK.

With `stdio` it serves there. With `http` it prints its address, and serves /mcp, /sse, and /old/mcp,
which knows only the revisions with a handshake.
"""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

server = MCPServer("official", log_level="WARNING")


class Party(BaseModel):
    guests: int


def ask() -> Elicit[Party]:
    return Elicit("For how many?", Party)


@server.tool(description="Adds two numbers.")
async def add(a: int, b: int) -> int:
    return a + b


@server.tool()
async def revision(context: Context) -> str:
    return context.protocol_version


@server.tool()
async def book(party: Annotated[Party, Resolve(ask)]) -> str:
    return f"A table for {party.guests}"


def serve_http():
    streamable, sse = server.streamable_http_app(), server.sse_app()

    async def route(scope, receive, send):
        path = scope.get("path", "/mcp")
        if path == "/old/mcp" and (b"mcp-protocol-version", b"2026-07-28") in scope["headers"]:
            await PlainTextResponse("Unsupported protocol version", 400)(scope, receive, send)
        elif path.endswith("/mcp"):
            await streamable({**scope, "path": "/mcp"}, receive, send)
        else:
            await sse(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(route, log_level="warning")).run([listener])


if sys.argv[1] == "stdio":
    server.run()
else:
    serve_http()
