"""The library's door to a chain of receipts, with or without its workspace."""

import os
from typing import Self

from surefoot.core.errors import Refused
from surefoot.journal import location
from surefoot.journal.journal import Journal
from surefoot.journal.verifying import verify_receipts
from surefoot.receipts.folder import day_files
from surefoot.receipts.verifying import Verification, verify


class ReceiptChain:
    """A folder of receipt files. `Workspace.chain` is one that is also held against the journal."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = location.real_folder(os.fspath(folder))
        self._journal: Journal | None = None
        if not day_files(self._folder):
            message = f"{folder} holds no receipt files (*.jsonl)."
            raise Refused("no-receipts", message, self._folder)

    @classmethod
    def _of(cls, journal: Journal) -> Self:
        chain = cls.__new__(cls)
        chain._folder, chain._journal = journal.receipts_folder, journal
        return chain

    def verify(self) -> Verification:
        return verify_receipts(self._journal) if self._journal else verify(self._folder)
