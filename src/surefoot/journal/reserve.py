"""Disk space set aside before T1, so that the journal can record a rollback on a full disk."""

import os
import sys
from contextlib import suppress

from surefoot.journal.disk import write_all

STEP = 1 << 20


def is_short(file: str | int) -> bool:
    room = os.statvfs(file)
    return room.f_bavail * room.f_frsize < STEP


class Reserve:
    def __init__(self, path: str) -> None:
        self._path = path

    def ensure(self, size: int) -> None:
        if self._size() >= size:
            return
        size = -(-size // STEP) * STEP
        fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            if sys.platform == "linux":
                os.posix_fallocate(fd, 0, size)
            else:
                write_all(fd, os.urandom(size), 0)
        finally:
            os.close(fd)

    def release_if_short(self) -> bool:
        with suppress(OSError):
            return is_short(self._path) and self.release()
        return False

    def release(self) -> bool:
        """Whether that freed anything."""
        try:
            if not self._size():
                return False
            os.truncate(self._path, 0)
        except OSError:
            return False
        return True

    def _size(self) -> int:
        try:
            return os.stat(self._path).st_size
        except FileNotFoundError:
            return 0
