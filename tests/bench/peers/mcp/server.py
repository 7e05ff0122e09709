"""The benchmark's tool on the official MCP SDK, in its fastest setting: no sessions, and JSON answers."""

import os
import sqlite3

from mcp.server.mcpserver import MCPServer

server = MCPServer("peer", log_level="ERROR")
database = sqlite3.connect(os.environ["DATABASE"])


@server.tool()
async def add(a: int, b: int) -> dict[str, int]:
    return {"sum": database.execute("SELECT ? + ?", (a, b)).fetchone()[0]}


app = server.streamable_http_app(stateless_http=True, json_response=True)
