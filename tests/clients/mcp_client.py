"""The official MCP client, in both protocol families, over HTTP and stdio.

Arguments: URL TOKEN PROGRAM. It prints each pair that has passed.
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.types import ElicitResult

URL, TOKEN, PROGRAM = sys.argv[1:]


async def answer(_context, asked):
    assert "Which size?" in asked.message
    return ElicitResult(action="accept", content={"answer": "Large"})


async def check(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert tools["find"].annotations.read_only_hint and tools["charge"].annotations.destructive_hint
    assert (await client.call_tool("find", {"n": 3})).structured_content == {"n": 3}
    assert (await client.call_tool("find", {})).is_error

    steps = []

    async def hear(_progress, _total, message):
        steps.append(message)

    result = await client.call_tool("ask-agent", {"message": "call charge {}"}, progress_callback=hear)
    assert result.content[0].text == "[done]" and any("charge" in step for step in steps), (result, steps)
    asked = await client.call_tool("ask-agent", {"message": 'call ask-user {"question": "Which size?"}'})
    assert ("Large" if client.protocol_version == "2026-07-28" else "Which size?") in asked.content[0].text

    assert "returns" in [prompt.name for prompt in (await client.list_prompts()).prompts]
    prompt = await client.get_prompt("returns", {"request": "Order 7"})
    assert prompt.messages[0].content.text.endswith("Be kind.\n\nOrder 7")
    [skill] = [each for each in (await client.list_resources()).resources if "returns" in each.name]
    assert "Be kind." in (await client.read_resource(skill.uri)).contents[0].text


async def main():
    stdio = StdioServerParameters(command=PROGRAM, args=["mcp", "shop"], env=dict(os.environ))
    for way, server, auth in [("http", f"{URL}/apps/shop/mcp", BearerAuth(TOKEN)), ("stdio", stdio, None)]:
        for mode in ["legacy", "auto"]:
            async with Client(server, mode=mode, auth=auth, elicitation_callback=answer) as client:
                await check(client)
                print(way, client.protocol_version)


asyncio.run(main())
