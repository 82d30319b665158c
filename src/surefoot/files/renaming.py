"""The three moves between a target and its slot. None of them can replace a file.

Where the file system has no exchange or no RENAME_NOREPLACE, each is built from `rename` onto a
name of our own and `link`, and `mend` completes or takes back one that a crash cut short.
"""

import errno
import os
from typing import NamedTuple

from surefoot.files import syscalls

ASIDE = ".o"


class Place(NamedTuple):
    folder: int
    name: str

    def status(self) -> os.stat_result | None:
        try:
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def unlink(self) -> None:
        os.unlink(self.name, dir_fd=self.folder)

    def plus(self, suffix: str) -> "Place":
        return Place(self.folder, self.name + suffix)


def _rename(source: Place, destination: Place) -> None:
    os.rename(source.name, destination.name, src_dir_fd=source.folder, dst_dir_fd=destination[0])


def put(slot: Place, target: Place) -> None:
    """Move the slot's file to a target that must not exist."""
    try:
        syscalls.rename_new(*slot, *target)
    except OSError as error:
        if error.errno not in syscalls.UNSUPPORTED:
            raise
        os.link(
            slot.name,
            target.name,
            src_dir_fd=slot.folder,
            dst_dir_fd=target.folder,
            follow_symlinks=False,
        )
        slot.unlink()


def take(target: Place, slot: Place) -> None:
    """Move the target to its empty slot. Nobody else uses that name, so looking first is safe."""
    if slot.status() is not None:
        raise OSError(errno.EBUSY, "An earlier version is still set aside")
    _rename(target, slot)


def exchange(target: Place, slot: Place) -> bool:
    """Swap the two. False if that took several steps, with the target briefly missing."""
    try:
        syscalls.exchange(*target, *slot)  # target first, or watchers last hear "deleted"
        return True
    except OSError as error:
        if error.errno not in syscalls.UNSUPPORTED:
            raise
    aside = slot.plus(ASIDE)
    take(target, aside)
    put(slot, target)
    _rename(aside, slot)
    return False


def mend(target: Place, slot: Place) -> None:
    """Bring a move that stopped between its steps to one of its two ends."""
    aside, in_place = slot.plus(ASIDE), target.status()
    if in_place is None:
        if aside.status() is not None:
            put(aside, target)
        return
    for twin in (slot, aside):
        if (status := twin.status()) and os.path.samestat(status, in_place):
            twin.unlink()
    if aside.status() is not None and slot.status() is None:
        _rename(aside, slot)
