"""`defer_signals` delays one signal, and restores the caller's handlers."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from riskflock.utils.signals import defer_signals


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM])
def signal_number(request):
    """A signal that raises KeyboardInterrupt. The test fails if it leaves another handler."""
    previous_handler = signal.signal(request.param, signal.default_int_handler)
    yield request.param
    assert signal.signal(request.param, previous_handler) is signal.default_int_handler


@pytest.mark.parametrize("signal_count", [1, 3])
def test_the_first_signal_is_deferred_and_the_second_is_not(signal_number, signal_count):
    deferred_indices = []

    @defer_signals()
    def raise_signals():
        for index in range(signal_count):
            signal.raise_signal(signal_number)
            deferred_indices.append(index)

    with pytest.raises(KeyboardInterrupt):
        raise_signals()
    assert deferred_indices == [0]


def test_handlers_are_restored_after_an_exception_in_nested_blocks(signal_number):
    with pytest.raises(LookupError), defer_signals(), defer_signals():
        raise LookupError
    assert signal.getsignal(signal_number) is signal.default_int_handler


def test_a_handler_that_python_did_not_install_is_not_replaced(signal_number, monkeypatch):
    get_handler = signal.getsignal
    monkeypatch.setattr(signal, "getsignal", lambda number: None)
    with defer_signals():
        assert get_handler(signal_number) is signal.default_int_handler


def test_it_can_be_used_outside_the_main_thread(signal_number):
    with ThreadPoolExecutor() as executor:
        assert executor.submit(defer_signals()(lambda: 1)).result() == 1
