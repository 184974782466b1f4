"""`riskflock serve`: the champion over HTTP, replaced whenever it changes."""

import logging
from threading import Event, Thread

from riskflock.errors import RiskflockError, get_first_line
from riskflock.serving.server import HOST, open_listener, run_server
from riskflock.tracking.lookup import find_version_artifacts

POLL_INTERVAL_SECONDS = 0.5

logger = logging.getLogger(__name__)


class ModelWatcher:
    """Holds in `model` a `version` of the registered model `name`, by default its champion."""

    def __init__(self, name: str, version: int | None) -> None:
        self.name = name
        self.artifacts = find_version_artifacts(name, version)
        self.model = self.artifacts.load_model()
        self.last_error: str | None = None

    def refresh_champion(self) -> None:
        """Load the champion if it has changed. On any failure, log it and keep `model`."""
        try:
            artifacts = find_version_artifacts(self.name)
            if artifacts != self.artifacts:
                self.model = artifacts.load_model()
                self.artifacts = artifacts
                logger.info('Now serving "%s" version %s.', self.name, self.model.version)
            elif self.last_error:
                logger.info("The champion can be read again: version %s.", self.model.version)
            self.last_error = None
        except Exception as error:  # the server must keep running after any error from the store
            reason = get_first_line(error)
            if not isinstance(error, RiskflockError):
                reason = f"{type(error).__name__}: {reason}"
            if reason != self.last_error:
                logger.warning("Still serving version %s. %s", self.model.version, reason)
            self.last_error = reason

    def follow_champion(self, stop_event: Event) -> None:
        """Refresh the champion every `POLL_INTERVAL_SECONDS`, until `stop_event` is set."""
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            self.refresh_champion()


def serve_model(name: str, version: int | None, port: int) -> None:
    """Serve `version` of `name` on the loopback `port`. Without one, follow the champion."""
    watcher = ModelWatcher(name, version)
    stop_event = Event()
    with open_listener(port) as listener:
        address = f"http://{HOST}:{port}/invocations"
        logger.info('Serving "%s" version %s at %s', name, watcher.model.version, address)
        if version is None:
            Thread(target=watcher.follow_champion, args=[stop_event], daemon=True).start()
        try:
            run_server(lambda: watcher.model, listener)
        finally:
            stop_event.set()
