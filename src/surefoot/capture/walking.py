"""One snapshot of the whole tree. A folder whose stamps are as before costs only those stamps."""

import json
import os
import stat
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from surefoot.capture.items import SKIPPED, UNSEEN, Item, differ, dumps, listing_of
from surefoot.capture.rules import Rules
from surefoot.capture.saving import Saver, stamp_of
from surefoot.files.paths import OFF_LIMITS
from surefoot.files.tree import FOLDER_FLAGS
from surefoot.journal.shelf import Shelf

_MOST_DEPTH = 200
_REBUILDABLE = "is listed as rebuildable"
_REPOSITORY = Item(SKIPPED, "is git's own", trusted=True)


class Walk:
    """Nothing about the tree is written before `save`, so a snapshot is whole or absent."""

    def __init__(
        self, shelf: Shelf, rules: Rules, saver: Saver, tick: Callable[[int], None]
    ) -> None:
        self._shelf = shelf
        self._rules = rules
        self._saver = saver
        self._tick = tick
        self._known = shelf.folders()
        self._salt = zlib.crc32(rules.fingerprint.encode())
        self._rewritten: dict[str, tuple[int | None, str, str] | None] = {}
        self._names = 0
        self.before: dict[str, Item | None] = {}  # of each path that has changed
        self.hidden: set[str] = set()  # no longer captured, though they may still be there
        self.skipped: dict[str, str] = {}

    def run(self, root: str) -> None:
        try:
            fd = os.open(root, FOLDER_FLAGS)
        except (FileNotFoundError, NotADirectoryError):
            self._forget("", is_gone=True)
        else:
            self._visit(fd, "", rebuildable=False, was_unseen=False)

    def save(self) -> None:
        for path, row in self._rewritten.items():
            if row is None:
                self._shelf.forget_folder(path)
            else:
                self._shelf.save_folder(path, *row)

    def _visit(self, fd: int, path: str, *, rebuildable: bool, was_unseen: bool) -> None:
        try:
            names = self._rules.tracked_in(path) if rebuildable else os.listdir(fd)
            statuses = _statuses(fd, names)
            self._names += len(names)
            self._tick(self._names)
            spelling = zlib.crc32("/".join(statuses).encode(errors="surrogateescape"), self._salt)
            signature = hash((spelling, rebuildable, *map(stamp_of, statuses.values())))
            known_signature, summary = self._known.get(path, (None, ""))
            unseen: set[str] = set()
            prefix = f"{path}/" if path else ""
            if signature != known_signature or self._has_become_tracked(prefix, summary):
                was_unseen |= _is_partial(summary)
                summary = self._list(fd, path, statuses, signature, rebuildable, was_unseen, unseen)
            if not summary:
                return
            folders, skipped, _ = json.loads(summary)
            self.skipped |= {prefix + name: why for name, why in skipped.items()}
            for name in folders:
                inside = rebuildable or self._rules.is_rebuildable(prefix + name)
                if inside and not rebuildable:
                    self.skipped[prefix + name] = f"{_REBUILDABLE}, apart from its tracked files"
                # If it has changed since it was listed, the next snapshot will see that.
                with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    child = os.open(name, FOLDER_FLAGS, dir_fd=fd)
                    self._visit(child, prefix + name, rebuildable=inside, was_unseen=name in unseen)
        finally:
            os.close(fd)

    def _has_become_tracked(self, prefix: str, summary: str) -> bool:
        return _REBUILDABLE in summary and any(
            why == _REBUILDABLE and self._rules.tracked_in(prefix + name)
            for name, why in json.loads(summary)[1].items()
        )

    def _list(
        self,
        fd: int,
        path: str,
        statuses: dict[str, os.stat_result],
        signature: int,
        rebuildable: bool,
        was_unseen: bool,
        unseen: set[str],
    ) -> str:
        """Compare one folder name by name. Adds to `unseen` the folders that are new to capture."""
        prefix, old = f"{path}/" if path else "", listing_of(self._shelf.listing(path))
        new = {}
        for name, status in statuses.items():
            if item := self._item(fd, name, prefix + name, status, old.get(name)):
                new[name] = item
        for name in old.keys() | new.keys():
            before, after = old.get(name, UNSEEN if was_unseen else None), new.get(name)
            if after is None and rebuildable and _statuses(fd, [name]):
                self.hidden.add(prefix + name)
                after = UNSEEN
            if differ(before, after):
                self.before[prefix + name] = before
            if before and before.kind == SKIPPED:
                unseen.add(name)
            if before and before.kind == "folder" and not (after and after.kind == "folder"):
                self._forget(prefix + name, is_gone=not (after and after.kind == SKIPPED))
        folders = [name for name, item in new.items() if item.kind == "folder"]
        skipped = {n: i.digest for n, i in new.items() if i.kind == SKIPPED and i != _REPOSITORY}
        summary = (
            dumps((folders, skipped, rebuildable)) if folders or skipped or rebuildable else ""
        )
        trusted = all(item.trusted for item in new.values())
        self._rewritten[path] = (signature if trusted else None, summary, dumps(new))
        return summary

    def _item(
        self, fd: int, name: str, path: str, status: os.stat_result, old: Item | None
    ) -> Item | None:
        if name.lower() == ".git":  # so that a repository which comes or goes is named
            return _REPOSITORY
        if name.lower() in OFF_LIMITS or path in self._rules.own_folders:
            return None
        if stat.S_ISDIR(status.st_mode):
            if self._rules.is_rebuildable(path) and not self._rules.tracked_in(path):
                return Item(SKIPPED, _REBUILDABLE, trusted=True)
            if path.count("/") >= _MOST_DEPTH:
                return Item(SKIPPED, f"is over {_MOST_DEPTH} folders deep", trusted=True)
            if not os.access(name, os.R_OK | os.X_OK, dir_fd=fd, effective_ids=True):
                return Item(SKIPPED, "cannot be read")
        if old and old.trusted and old.kind != SKIPPED and old.stamp == list(stamp_of(status)):
            return old
        return self._saver.save(fd, name, status)

    def _forget(self, path: str, *, is_gone: bool) -> None:
        prefix, self._rewritten[path] = f"{path}/" if path else "", None
        for name, item in listing_of(self._shelf.listing(path)).items():
            self.before[prefix + name] = item
            if not is_gone:
                self.hidden.add(prefix + name)
            if item.kind == "folder":
                self._forget(prefix + name, is_gone=is_gone)


def _is_partial(summary: str) -> bool:
    return summary.endswith("true]")


def _statuses(fd: int, names: list[str]) -> dict[str, os.stat_result]:
    look = partial(os.lstat, dir_fd=fd)
    with suppress(FileNotFoundError):
        return dict(zip(names, map(look, names), strict=True))
    statuses = {}
    for name in names:
        with suppress(FileNotFoundError):
            statuses[name] = look(name)
    return statuses
