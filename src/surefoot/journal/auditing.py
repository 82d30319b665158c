"""Checks the journal from end to end, and rebuilds its views from the events."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby

from surefoot.core.events import Event, from_stored
from surefoot.core.operations import summarise
from surefoot.core.resolver import LOST, resolve
from surefoot.journal import losses, schema, writing
from surefoot.journal.journal import Journal


def audit(journal: Journal) -> tuple[int, list[str]]:
    """The number of events, and all that is wrong."""
    with journal.database.snapshot() as connection:
        verdict = [text for (text,) in connection.execute("PRAGMA integrity_check(5)")]
        problems = [f"SQLite reports: {text}" for text in verdict if text != "ok"]
        count, head = connection.execute("SELECT count(*), max(seq) FROM events").fetchone()
        if count != (head or 0):
            problems.append(f"{head - count} events have been removed from the journal.")
        has_view = connection.execute("PRAGMA table_info(operations)").fetchall()
        stale, operations = not has_view, 0
        for events in _histories(connection):
            row, operations = summarise(events), operations + 1
            if row.state == "corrupt":
                problems.append(f"{row.id} is corrupt: {resolve(events).fault}.")
            query = "SELECT * FROM operations WHERE seq = ?"
            stale = stale or connection.execute(query, (row.seq,)).fetchone() != row
        if (
            stale
            or connection.execute("SELECT count(*) FROM operations").fetchone()[0] > operations
        ):
            problems.append("The views disagree with the events. Run `surefoot doctor --rebuild`.")
    lost = losses.unrecorded(journal, losses.dead_owners(journal))
    return count, problems + [f"{id_} is corrupt: {LOST}." for id_ in lost]


def rebuild(journal: Journal) -> None:
    def work(connection: sqlite3.Connection) -> None:
        connection.execute("DROP TABLE IF EXISTS operations")
        connection.execute("REINDEX events")
        for statement in schema.VIEWS:
            connection.execute(statement)
        for events in _histories(connection):
            writing.store_view(connection, summarise(events))

    journal.database.write(work, may_use_reserve=False)


def _histories(connection: sqlite3.Connection) -> Iterator[list[Event]]:
    rows = connection.execute("SELECT * FROM events ORDER BY operation, seq")
    for _, own in groupby(rows, lambda row: row[1]):
        yield [from_stored(row) for row in own]
