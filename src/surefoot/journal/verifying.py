"""Holds a workspace's receipt files against its journal."""

from surefoot.journal.journal import Journal
from surefoot.receipts.verifying import Verification, verify


def verify_receipts(journal: Journal) -> Verification:
    if not journal.exists():
        return Verification(True, 0)
    publisher = journal.writer.publisher
    with publisher:  # so that the files stand still; the journal may run ahead of them
        rewritten = publisher.restore()
        lines = (event.body["line"] for event in journal.reader.receipts_after(0))
        return verify(journal.receipts_folder, lines, rewritten)
