"""Blocks set aside for a rollback's renames, where the journal's reserve is on another mount.

The files have no name, so they go with their process, and recovery finds that room free.
"""

import os
import sys
import weakref
from contextlib import suppress

from surefoot.files.syscalls import open_unnamed
from surefoot.journal.reserve import STEP, is_short


class Headroom:
    def __init__(self) -> None:
        self._by_device: dict[int, int] = {}

    def set_aside(self, folder: int) -> None:
        device = os.fstat(folder).st_dev
        if sys.platform != "linux" or device in self._by_device:
            return
        if (fd := open_unnamed(folder, 0o600)) is not None:
            if not self._by_device:
                weakref.finalize(self, _close_all, self._by_device)
            self._by_device[device] = fd
            os.posix_fallocate(fd, 0, STEP)

    def release_if_short(self) -> bool:
        released = False
        for fd in self._by_device.values():
            with suppress(OSError):
                if is_short(fd):
                    os.ftruncate(fd, 0)  # XFS frees a closed file's blocks only later
                    released = True
        return released

    def close(self) -> None:
        _close_all(self._by_device)


def _close_all(by_device: dict[int, int]) -> None:
    while by_device:
        os.close(by_device.popitem()[1])
