"""An MCP server with one tool, which appends its arguments to the file that the command line names."""

import json
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("weather")


@server.tool()
def forecast(postcode: str, days: int) -> str:
    """Look up the forecast."""
    with Path(sys.argv[1]).open("a") as calls:
        print(json.dumps({"postcode": postcode, "days": days}), file=calls)
    return "sleet until Tuesday"


if __name__ == "__main__":
    server.run()
