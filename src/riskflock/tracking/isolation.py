"""Restoring the process-wide state that libraries change, for a caller's notebook or script.

MLflow's tracking URI, registry URI, active experiment and active run need no restoring: this
package calls MLflow only through an `MlflowClient` with explicit URIs and run IDs.
"""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread

lazy from mlflow.utils.autologging_utils import disable_autologging


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore `os.environ`, signal handlers, loggers and warnings filters when the block exits.

    Within the block, MLflow's autologging is disabled. Otherwise it would log every scikit-learn
    fit, with a sample of its training rows, to the caller's active run.
    """
    with ExitStack() as stack:
        stack.enter_context(_preserve_signal_handlers())
        stack.enter_context(preserve_configuration())
        if "mlflow" in sys.modules:
            stack.enter_context(disable_autologging())
        yield


@contextmanager
def preserve_configuration() -> Iterator[None]:
    """Restore `os.environ`, loggers and warnings filters, which importing a library can change.

    A logger that is created within the block keeps the configuration that its library gave it.
    """
    with _preserve_environment(), _preserve_loggers(), warnings.catch_warnings():
        yield


@contextmanager
def _preserve_environment() -> Iterator[None]:
    saved_variables = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved_variables.keys():
            del os.environ[name]
        os.environ.update(saved_variables.items() - os.environ.items())


@contextmanager
def _preserve_signal_handlers() -> Iterator[None]:
    saved_handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        if current_thread() is main_thread():  # no other thread can set a handler
            for number, handler in saved_handlers.items():
                # None is a handler that was not installed from Python, which cannot restore it.
                if handler is not None and signal.getsignal(number) != handler:
                    signal.signal(number, handler)


@contextmanager
def _preserve_loggers() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
            if isinstance(logger, logging.Logger):  # and not a placeholder for its children
                stack.enter_context(_preserve_logger(logger))
        yield


@contextmanager
def _preserve_logger(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    attributes = {
        "handlers": list(logger.handlers),
        "filters": list(logger.filters),
        "propagate": logger.propagate,
        "disabled": logger.disabled,
    }
    try:
        yield
    finally:
        vars(logger).update(attributes)
        if logger.level != level:  # setLevel clears the cache of every logger
            logger.setLevel(level)
