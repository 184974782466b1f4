"""Deferring SIGINT and SIGTERM during work that is unsafe to interrupt with an exception."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver the first SIGINT or SIGTERM when the block exits, and a second one immediately.

    The previous handlers are restored before either is delivered.
    """
    with ExitStack() as deferred_signals, ExitStack() as previous_handlers:

        def defer_signal(signal_number: int, _frame: object) -> None:
            previous_handlers.close()
            deferred_signals.callback(signal.raise_signal, signal_number)

        if current_thread() is main_thread():  # only the main thread runs signal handlers
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.getsignal(signal_number)
                # None is a handler that was not installed from Python, which cannot restore it.
                if handler is not None:
                    previous_handlers.callback(signal.signal, signal_number, handler)
                    signal.signal(signal_number, defer_signal)
        yield
