"""Serves an ASGI app on loopback."""

import socket

import uvicorn


def listen(path, make_app, port=0):
    """Serves `make_app(origin)`, and prints the URL of `path` once a client can connect."""
    listener = socket.create_server(("127.0.0.1", int(port)))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    # Without a time limit, an open event stream would hold up the exit for ever.
    config = uvicorn.Config(
        make_app(origin), log_level="warning", timeout_graceful_shutdown=1
    )
    print(origin + path, flush=True)
    uvicorn.Server(config).run(sockets=[listener])
