"""Saves what is at one name. It only reads the workspace, and follows no link."""

import os
import stat
import time
from collections.abc import Callable
from hashlib import sha256
from operator import attrgetter

from surefoot.capture.items import SKIPPED, Item
from surefoot.capture.rules import Rules
from surefoot.core.limits import MIB, size_text
from surefoot.files.looking import LINK_MODE, READ_FLAGS, chunks
from surefoot.files.metadata import read_metadata
from surefoot.files.tree import FOLDER_FLAGS
from surefoot.journal.shelf import Shelf

stamp_of = attrgetter("st_ino", "st_size", "st_mode", "st_mtime_ns", "st_ctime_ns")
_TICK_NS, _COARSE_TICK_NS = 20 * 10**6, 2 * 10**9
_OVER_QUOTA = "does not fit in the quota"


class Saver:
    def __init__(self, shelf: Shelf, rules: Rules, needed: Callable[[], set[str]]) -> None:
        self._shelf = shelf
        self._rules = rules
        self._needed: Callable[[], set[str]] | None = needed
        self._saved: set[str] = set()
        self._room = rules.quota - shelf.size()
        self._started = time.time_ns()

    def is_settled(self, status: os.stat_result) -> bool:
        """Otherwise it could change again within its clock's tick, and keep its stamp."""
        tick = _TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS
        return status.st_ctime_ns < self._started - tick

    def save(self, folder: int, name: str, status: os.stat_result) -> Item | None:
        """None if it has gone meanwhile."""
        try:
            if stat.S_ISLNK(status.st_mode):
                text = os.readlink(os.fsencode(name), dir_fd=folder)
                owner = (status.st_uid, status.st_gid, ())
                item = Item("link", self._add(text), len(text), LINK_MODE, owner)
            elif stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
                flags = FOLDER_FLAGS if stat.S_ISDIR(status.st_mode) else READ_FLAGS
                fd = os.open(name, flags, dir_fd=folder)
                try:
                    item = self._save_open(fd, status := os.fstat(fd))
                finally:
                    os.close(fd)
            else:
                item = Item(SKIPPED, "is a pipe, socket or device")
        except FileNotFoundError:
            return None
        except OSError as error:
            return Item(SKIPPED, f"cannot be read: {error.strerror}", stamp=list(stamp_of(status)))
        trusted = self.is_settled(status) and item.digest != _OVER_QUOTA
        return Item(*item[:5], list(stamp_of(status)), trusted)

    def _save_open(self, fd: int, status: os.stat_result) -> Item:
        mode, size = stat.S_IMODE(status.st_mode), status.st_size
        if stat.S_ISDIR(status.st_mode):
            return Item("folder", "", 0, mode, read_metadata(fd, status))
        if size > self._rules.file_bytes:
            return Item(SKIPPED, f"is larger than {size_text(self._rules.file_bytes)}")
        if size <= MIB:
            content = b"".join(chunks(fd, size))
            digest, size = sha256(content).hexdigest(), len(content)
            if not self._shelf.has(digest):
                if not self._has_room(size):
                    return Item(SKIPPED, _OVER_QUOTA)
                self._room -= self._shelf.add((content,))[2] + 100
        elif self._has_room(size):
            digest, size, stored = self._shelf.add(chunks(fd, size))
            self._room -= stored
        else:
            return Item(SKIPPED, _OVER_QUOTA)
        self._saved.add(digest)
        return Item("file", digest, size, mode, read_metadata(fd, status))

    def _add(self, content: bytes) -> str:
        self._saved.add(digest := self._shelf.add((content,))[0])
        return digest

    def _has_room(self, size: int) -> bool:
        """The oldest history makes way, once for each snapshot."""
        if size > self._room and self._needed and size <= self._rules.quota:
            needed, self._needed = self._needed() | self._saved, None
            self._shelf.drop(needed, 2**63 - 1, size - self._room + self._rules.quota / 4)
            self._room = self._rules.quota - self._shelf.size()
        return size <= self._room
