"""The least that a Starlette and aiohttp front end can do: pass an engine's bytes on, unread.

python -m benchmarks.server.relay --engine-url URL
"""

import gc
import socket
import sys
from contextlib import asynccontextmanager

import aiohttp
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route


@asynccontextmanager
async def lifespan(app):
    async with aiohttp.ClientSession(sys.argv[-1], connector=aiohttp.TCPConnector(limit=0)) as engine:
        gc.freeze()
        yield {"engine": engine}


async def relay(request):
    answer = await request.state.engine.post(request.url.path, data=await request.body())
    return StreamingResponse(answer.content.iter_any(), media_type="text/event-stream")


def main() -> None:
    app = Starlette(routes=[Route("/v1/completions", relay, methods=["POST"])], lifespan=lifespan)
    config = uvicorn.Config(app, loop="uvloop", http="httptools", log_level="error", proxy_headers=False)
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        print(f"serving on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
