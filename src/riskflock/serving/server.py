"""Running the application on a loopback port."""

import socket
from collections.abc import Callable

lazy import uvicorn
lazy from threadpoolctl import threadpool_limits

from riskflock.errors import RiskflockError
lazy from riskflock.inference.model import Model
lazy from riskflock.serving.app import create_app

HOST = "127.0.0.1"
SHUTDOWN_TIMEOUT_SECONDS = 10


def open_listener(port: int) -> socket.socket:
    """Return a socket that listens on `port` of the loopback interface."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise RiskflockError(
            f"Port {port} cannot be used ({error.strerror}). Choose another with --port."
        ) from None
    # Connections inherit this. Without it, a response on a reused one waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(get_model: Callable[[], Model], listener: socket.socket) -> None:
    """Serve the model that `get_model` returns on `listener`, until a signal arrives."""
    config = uvicorn.Config(
        create_app(get_model),
        ws="none",
        lifespan="off",
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    with threadpool_limits(1):  # the scorer runs batches in threads of its own
        uvicorn.Server(config).run([listener])
