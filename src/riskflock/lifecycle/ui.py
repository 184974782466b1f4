"""`riskflock ui`: MLflow's comparison of a study's models."""

from collections.abc import Callable

from riskflock.serving.server import open_listener
from riskflock.tracking import servers
from riskflock.tracking.store import open_store
from riskflock.tracking.views import save_comparison_views


def open_ui(name: str | None, port: int, on_starting: Callable[[str], None]) -> str:
    """Return the URL of the study `name`, by default the latest, on a remote tracking server.

    For any other store, call `on_starting` with the URL, and replace this process by MLflow's UI
    on the loopback `port`.
    """
    with open_store() as store:
        url = servers.get_ui_address(store, port) + save_comparison_views(store, name)
    if not servers.is_tracking_server(store):
        open_listener(port).close()  # raises if the port is in use
        on_starting(url)
        servers.exec_ui(store, port)
    return url
