"""The least that a front end in Python can do: pass an engine's bytes on, unread.

It has Descant's own client for the engine and the same HTTP server, so the two differ only in what Descant adds.

python -m benchmarks.server.relay --engine-url URL
"""

import gc
import socket
import sys
from contextlib import closing
from functools import partial

import uvicorn
from starlette.requests import Request

from descant.engines.http.client import Client

_PATIENCE_SECONDS = 900


async def relay(engine: Client, scope, receive, send) -> None:
    body = await Request(scope, receive).body()
    with closing(await engine.send(scope["path"], [body], _PATIENCE_SECONDS)) as transfer:
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": transfer.status, "headers": headers})
        while data := await transfer.read():
            await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body"})


def main() -> None:
    app = partial(relay, Client(sys.argv[-1], None))
    options = {"interface": "asgi3", "lifespan": "off", "log_level": "error", "proxy_headers": False}
    config = uvicorn.Config(app, loop="uvloop", http="httptools", **options)
    gc.freeze()
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        print(f"serving on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
