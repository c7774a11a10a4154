"""mcp_client.py CALLS COMMAND...: prints a server's tools, and its results for a list of calls."""

import asyncio
import json
import sys

from mcp import ClientSession, StdioServerParameters, stdio_client
from pydantic import BaseModel


def plain(model: BaseModel) -> dict[str, object]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(calls: str, command: str, *arguments: str) -> None:
    server = StdioServerParameters(command=command, args=list(arguments))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = [plain(tool) for tool in (await session.list_tools()).tools]
        results = [plain(await session.call_tool(name, given)) for name, given in json.loads(calls)]
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 120))
