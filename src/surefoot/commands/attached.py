"""Runs a command with the caller's terminal, input and signals."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def run_attached(
    command: Sequence[str], folder: str, environment: Mapping[str, str], output: int | None
) -> int:
    """The exit code, as a shell gives it. What a signal means is left to the command."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if process is None:
            early.append(number)
        elif not (number in _FROM_THE_KEYBOARD and _is_in_the_foreground()):
            process.send_signal(number)

    replaced = {}
    if threading.current_thread() is threading.main_thread():
        for number in (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                replaced[number] = signal.signal(number, forward)
    try:
        # The caller's other descriptors stay open, for `make -j` and `<(...)`.
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, close_fds=False
        )
        for pending in early:
            process.send_signal(pending)
        code = process.wait()
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
    return code if code >= 0 else 128 - code


def _is_in_the_foreground() -> bool:
    """Then the terminal has sent the signal to the command too."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
