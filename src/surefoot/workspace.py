"""The library's one door. Work that few calls need is imported by the call that needs it."""

from __future__ import annotations

import math
import os
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, Self

from surefoot.core import limits
from surefoot.core.errors import Refused
from surefoot.core.receipt import Receipt
from surefoot.files import evidence
from surefoot.files.applying import ApplyRequest, Source
from surefoot.files.claims import Claims
from surefoot.files.requests import Commands, Request
from surefoot.files.site import Site
from surefoot.files.sweeping import sweep
from surefoot.files.transaction import FileTransaction
from surefoot.journal import location, losses
from surefoot.journal.attempt import Attempt
from surefoot.journal.journal import Journal
from surefoot.journal.lifecycle import Contract, Lifecycle
from surefoot.receipts.folder import day_files

if TYPE_CHECKING:
    from surefoot.files.examining import Diagnosis
    from surefoot.files.views import Operation
    from surefoot.receipts.verifying import Verification

PathLike = str | os.PathLike[str]


class Workspace:
    """A folder whose files change in transactions. Threads may share one.

    `progress(stage, done, total)` is called during long work; `total` is 0 if nothing is counted.
    """

    def __init__(
        self, root: PathLike = ".", *, progress: Callable[[str, int, int], None] | None = None
    ) -> None:
        real = location.real_folder(os.fspath(root))
        self._journal = Journal(location.find_state(real))
        self._site = site = Site(real, "", self._journal, progress)
        contracts: dict[str, Callable[[Attempt], Contract]] = {
            evidence.KIND: partial(FileTransaction, site, Claims()),
            "gc": partial(_collection, site),
        }
        self._lifecycle = Lifecycle(self._journal, contracts, site.announce)
        self._close = weakref.finalize(self, _close, site)

    @classmethod
    def find(
        cls, start: PathLike = ".", *, progress: Callable[[str, int, int], None] | None = None
    ) -> Self:
        """The workspace that contains `start`. Paths then count from `start`, as in a shell."""
        real = location.real_folder(os.fspath(start))
        workspace = cls(location.find_root(real), progress=progress)
        workspace._site.start = real[len(workspace.root) :].lstrip("/")
        return workspace

    @property
    def root(self) -> str:
        return self._site.root

    @property
    def state_folder(self) -> str:
        return self._journal.folder

    def apply(
        self,
        changes: Source,
        *,
        checks: Iterable[str] = (),
        build: Iterable[str] = (),
        before: Iterable[str] = (),
        after: Iterable[str] = (),
        timeout: float = limits.COMMAND_SECONDS,
        key: str | None = None,
        wait: float = limits.WAIT_SECONDS,
    ) -> Receipt:
        """Apply changes, or a plan or patch given as text, bytes, a Path or a binary file."""
        if not 0 < timeout < math.inf or not wait >= 0:
            raise ValueError("timeout must be above 0, and wait not below 0")
        if key is not None and not (isinstance(key, str) and 0 < len(key) <= limits.KEY_CHARACTERS):
            raise ValueError(f"key must be a string of 1 to {limits.KEY_CHARACTERS} characters")
        commands = Commands(
            _commands(before), _commands(after), _commands(build), _commands(checks), timeout
        )
        return self._transact(ApplyRequest(changes, commands, key), wait)

    def preview(self, changes: Source) -> bytes:
        """The diff that `apply` would make. Raises `Refused` if the changes do not fit."""
        from surefoot.files.views import preview

        return preview(self._open_site(), ApplyRequest(changes, Commands(), None))

    def undo(self, id: str | None = None, *, paths: Iterable[PathLike] = ()) -> Receipt:
        """Undo an operation, by default the newest that is still in effect."""
        return self._transact(self._undo_request(id, paths))

    def preview_undo(self, id: str | None = None, *, paths: Iterable[PathLike] = ()) -> bytes:
        """The diff that `undo` would make. Raises `Refused` if it would be refused."""
        from surefoot.files.views import preview

        return preview(self._site, self._undo_request(id, paths))

    def resolve(
        self, id: str, choice: Literal["keep", "restore", "finish"], *, why: str
    ) -> Receipt:
        """Settle a parked change: accept the disk, or force the before or the after state."""
        from surefoot.files.resolving import RESULTS, ResolveRequest

        if choice not in RESULTS or not why.strip():
            raise ValueError("choice must be keep, restore or finish, and why must not be empty")
        return self._transact(ResolveRequest(self._open_site(), id, choice, why))

    def recover(self) -> list[Receipt]:
        """Settle what dead processes left. Every call that writes does this first."""
        if not self._open_site().journal.exists():
            return []
        publisher = self._journal.writer.publisher
        losses.record(self._journal, losses.dead_owners(self._journal))
        receipts = self._lifecycle.recover()
        with suppress(OSError):  # tidying, which the next call tries again
            sweep(self._journal, thorough=True)
            with publisher:
                publisher.catch_up()
        return receipts

    def gc(self, *, days: float = 30) -> Receipt:
        """Drop the saved files of operations that were settled more than `days` ago."""
        if not 0 <= days < math.inf:
            raise ValueError("days must not be below 0")
        self.recover()
        before = max(0, time.time_ns() - int(min(days, 1e6) * 86400 * 10**9))
        return self._lifecycle.perform(
            "gc", {"name": "gc", "intent": "gc", "before": before}, None, 0
        )

    def status(self) -> list[Operation]:
        """The operations that are running, interrupted, parked or corrupt, oldest first."""
        from surefoot.files.views import unsettled

        return unsettled(self._open_site())

    def log(self, limit: int | None = 20) -> list[Receipt]:
        """Receipts, newest first."""
        if limit is not None and limit < 0:
            raise ValueError("limit must not be below 0")
        return self._open_site().journal.reader.newest_receipts(limit)

    def show(self, id: str) -> Operation:
        """One operation with its diff. Any unique start of an id will do."""
        from surefoot.files.views import describe

        site = self._open_site()
        return describe(site, site.journal.reader.complete_id(id), with_diff=True)

    def doctor(self, *, rebuild: bool = False) -> Diagnosis:
        """Try the file system and check all state. `rebuild` makes the views anew first."""
        from surefoot.files.examining import examine

        return examine(self._open_site(), rebuild)

    def verify_receipts(self) -> Verification:
        """Check the receipt files against their own hashes and against the journal."""
        from surefoot.journal.verifying import verify_receipts

        return verify_receipts(self._open_site().journal)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open_site(self) -> Site:
        if not self._close.alive:
            raise ValueError("the workspace is closed")
        return self._site

    def _undo_request(self, id_: str | None, paths: Iterable[PathLike]) -> Request:
        from surefoot.files.undoing import UndoRequest

        if isinstance(paths, str):
            raise TypeError("paths must be a list of paths, not one string")
        return UndoRequest(self._open_site(), id_, [os.fspath(path) for path in paths])

    def _transact(self, request: Request, wait: float = limits.WAIT_SECONDS) -> Receipt:
        writer = self._open_site().journal.writer
        if not writer.swept:
            writer.swept = True
            with suppress(OSError):
                sweep(self._journal, thorough=False)
        return self._lifecycle.perform(evidence.KIND, request.call, request, wait)


def verify_receipts(folder: PathLike) -> Verification:
    """Check a folder of receipt files by their own hashes, with no journal."""
    from surefoot.receipts.verifying import verify

    real = location.real_folder(os.fspath(folder))
    if not day_files(real):
        raise Refused("no-receipts", f"{folder} holds no receipt files (*.jsonl).", real)
    return verify(real)


def _commands(commands: Iterable[str]) -> tuple[str, ...]:
    if isinstance(commands, str):
        raise TypeError(f"commands come in a list: [{commands!r}]")
    listed = tuple(commands)
    for command in listed:
        # An empty one, as from an unset variable, would be a check that cannot fail.
        if not isinstance(command, str) or not command.strip() or "\0" in command:
            raise ValueError(f"not a shell command: {command!r}")
    return listed


def _collection(site: Site, attempt: Attempt) -> Contract:
    from surefoot.files.collecting import Collection

    return Collection(site, attempt)


def _close(site: Site) -> None:
    site.journal.close()
    site.close()
