"""mcp_client.py CALLS COMMAND...: prints the tools of a server on stdio, and its results for a JSON list of calls."""

import asyncio
import json
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(calls, command, *arguments):
    server = StdioServerParameters(command=command, args=list(arguments))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = [plain(tool) for tool in (await session.list_tools()).tools]
        results = [plain(await session.call_tool(name, given)) for name, given in json.loads(calls)]
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 120))
