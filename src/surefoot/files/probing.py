"""Tries what a workspace's file system offers, on scratch files of its own."""

import os
import tempfile

from surefoot.files import syscalls
from surefoot.files.site import Site, mount_of
from surefoot.files.tree import FOLDER_FLAGS


def probe(site: Site) -> dict[str, bool]:
    near = site.journal.exists() and site.kept_mount == mount_of(site.root_fd)
    # In the state folder if that is on the same mount, so that no watcher of the tree notices.
    where = site.journal.folder if near else site.root
    with tempfile.TemporaryDirectory(prefix=".sf-probe-", dir=where) as scratch:
        folder = os.open(scratch, FOLDER_FLAGS)
        try:
            return _try_each(folder)
        finally:
            os.close(folder)


def _try_each(folder: int) -> dict[str, bool]:
    for name in ("one", "other"):
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=folder))
    offers = {"exchange": True, "extended_attributes": True}
    fd = os.open("one", os.O_RDONLY, dir_fd=folder)
    try:
        offers["lease"] = syscalls.take_lease(fd)
        if offers["lease"]:
            syscalls.drop_lease(fd)
        try:
            syscalls.setxattr(fd, "user.surefoot", b"")
        except OSError:
            offers["extended_attributes"] = False
    finally:
        os.close(fd)
    try:
        syscalls.exchange(folder, "one", folder, "other")
    except OSError:
        offers["exchange"] = False
    offers["bulk_flush"] = syscalls.can_flush_whole(folder)
    return offers
