"""Checks a folder of receipts: each line's hash, the chain, and agreement with the journal."""

from collections.abc import Iterator
from dataclasses import dataclass

from surefoot.core.events import Body
from surefoot.receipts.chain import hash_holds
from surefoot.receipts.folder import day_files, parse


@dataclass(frozen=True)
class Verification:
    """The verdict on a chain of receipts. `problem` is the first one found."""

    ok: bool
    receipts: int
    """How many were verified, up to the problem if there is one."""
    rewritten: int = 0
    """How many were missing from the end of a file, and were written again from the journal."""
    problem: str | None = None
    file: str | None = None
    line: int | None = None


def verify(folder: str, journal: Iterator[bytes] | None = None, rewritten: int = 0) -> Verification:
    count, previous = 0, None
    for path in day_files(folder):
        with open(path, "rb") as file:
            for number, raw in enumerate(file, 1):
                line = raw.rstrip(b"\r\n")
                fields = parse(line)
                problem = _problem(line, fields, previous, torn=not raw.endswith(b"\n"))
                if problem is None and journal is not None and line != next(journal, None):
                    problem = "the receipt differs from the journal"
                if problem is not None or fields is None:
                    return Verification(False, count, rewritten, problem, path, number)
                count, previous = count + 1, fields["receipt_hash"]
    return Verification(True, count, rewritten)


def _problem(line: bytes, fields: Body | None, previous: str | None, torn: bool) -> str | None:
    if fields is None:
        return "the last line is torn" if torn else "the line is not a receipt"
    stated = fields.get("receipt_hash")
    if not isinstance(stated, str) or not hash_holds(line, stated):
        return "the receipt was altered: its hash does not match"
    if fields.get("previous_hash", previous) != previous:
        return "a receipt before this one was dropped, moved or repeated"
    return None
