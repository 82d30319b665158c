"""Holds a workspace's receipt files against its journal."""

from collections.abc import Iterator

from surefoot.journal.journal import Journal
from surefoot.receipts.lines import as_they_stand
from surefoot.receipts.verifying import Log, Verification, verify


def log_of(journal: Journal) -> Log:
    """Completes the files first. Writers need not wait while they are read."""

    def recorded() -> Iterator[bytes]:
        return (event.body["line"] for event in journal.reader.receipts_after(0))

    if not journal.exists():
        return Log((), recorded)
    publisher = journal.writer.publisher
    with publisher:  # so that the files stand still; the journal may run ahead of them
        rewritten = publisher.restore()
        return Log(as_they_stand(journal.receipts_folder), recorded, rewritten)


def verify_receipts(journal: Journal) -> Verification:
    return verify(log_of(journal))
