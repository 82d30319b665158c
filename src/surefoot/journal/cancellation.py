"""Turns Ctrl-C and SIGTERM into a request that is honoured at the next safe point.

An exception between two arbitrary instructions could leave a lease held or a commit half made. So
the signal waits, the operation rolls back and settles, and then the signal takes its usual course.
"""

# `signal` wraps every call in enums, which costs more than the rest of this file.
import _signal  # type: ignore[import-not-found,unused-ignore]
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from surefoot.core.errors import Refused

_SIGNALS = {_signal.SIGINT: "Ctrl-C", _signal.SIGTERM: "SIGTERM", _signal.SIGHUP: "SIGHUP"}
_DEFAULTS = (_signal.SIG_DFL, _signal.default_int_handler)
_received: list[int] = []
_postponing: list[int] = []


def _remember(number: int, frame: object) -> None:
    _received.append(number)


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


@contextmanager
def postponed() -> Iterator[None]:
    """For a transaction that answers a cancellation, or completes one that is already kept."""
    _postponing.append(threading.get_ident())
    try:
        yield
    finally:
        _postponing.remove(threading.get_ident())


def check() -> None:
    if _received and threading.get_ident() not in _postponing and _in_main_thread():
        raise Refused("cancelled", f"Cancelled by {_SIGNALS[_received[0]]}.")


class Deferred:
    """Defers the signals that the host program has not given a handler of its own."""

    deliver = True  # the command turns this off: it has a receipt to print, and then ends anyway

    def __init__(self) -> None:
        self._replaced: dict[int, Any] = {}

    def __enter__(self) -> None:
        if _in_main_thread():
            for number in _SIGNALS:
                if _signal.getsignal(number) in _DEFAULTS:
                    self._replaced[number] = _signal.signal(number, _remember)

    def __exit__(self, *error: object) -> None:
        if not self._replaced:
            return
        for number, handler in self._replaced.items():
            _signal.signal(number, handler)
        pending = _received[:1]
        _received.clear()
        if pending and self.deliver:
            _signal.raise_signal(pending[0])
