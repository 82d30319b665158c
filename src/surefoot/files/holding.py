"""Holds a file against writers while it is hashed and displaced."""

import errno
import os
import stat
import time

from surefoot.files import syscalls
from surefoot.files.looking import READ_FLAGS, digest, look
from surefoot.files.versions import Version, same

_BUSY_SECONDS = 0.5


class Conflict(Exception):
    """Somebody else has changed the file, or is about to. The text completes "<path> ..."."""


class Busy(Conflict):
    pass


def changed() -> Conflict:
    return Conflict("was changed by another process")


def lease_when_free(fd: int) -> bool:
    """Take a lease, waiting briefly for a writer to close. False where there are no leases."""
    waited, pause = 0.0, 0.0002
    while True:
        try:
            return syscalls.take_lease(fd)
        except BlockingIOError:
            if waited > _BUSY_SECONDS:
                raise Busy("is open for writing in another process") from None
            time.sleep(pause)
            waited, pause = waited + pause, min(pause * 2, 0.02)


class Hold:
    """A file known to be `expected`. With a lease, whoever opens it to write waits for us."""

    __slots__ = ("_expected", "_fd", "leased", "status")

    def __init__(self, folder: int, name: str, expected: Version) -> None:
        self._expected = expected
        self._fd = -1
        self.leased = False
        self.status: os.stat_result | None = None
        try:
            if not self._take(folder, name):
                raise changed()
        except BaseException:
            self.release()
            raise

    def _take(self, folder: int, name: str) -> bool:
        expected = self._expected
        if expected.kind == "link":
            return same(look(folder, name), expected)
        try:
            self._fd = os.open(name, READ_FLAGS, dir_fd=folder)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ELOOP, errno.ENXIO, errno.EAGAIN):
                return False
            raise
        self.leased = lease_when_free(self._fd)
        self.status = status = os.fstat(self._fd)
        return (
            status.st_mode == stat.S_IFREG | expected.mode
            and status.st_size == expected.size
            and digest(self._fd, expected.size) == expected.sha256
        )

    def wanted_by_a_writer(self) -> bool:
        return self.leased and not syscalls.lease_holds(self._fd)

    def is_at(self, folder: int, name: str) -> bool:
        """Whether `name` is the held file, unchanged. No lease notices a rename, chmod or link."""
        if self.leased and self.status is not None:
            then, now = self.status, os.stat(name, dir_fd=folder, follow_symlinks=False)
            if then.st_ino == now.st_ino:
                return then[:7] == now[:7]  # mode, inode, device, links, owner, group, size
        return same(look(folder, name, self._expected), self._expected)

    def release(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            try:
                if self.leased:
                    syscalls.drop_lease(fd)
            finally:
                os.close(fd)
