"""One operation's way through the journal."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from surefoot.core.errors import SurefootError, Unsettled
from surefoot.core.events import Body, Event, Fact
from surefoot.core.operations import Settlement
from surefoot.core.receipt import Receipt
from surefoot.journal import writing
from surefoot.journal.database import JournalFailure
from surefoot.journal.journal import HOST, Journal
from surefoot.journal.reading import ID_PREFIX, Reader

Guard = Callable[[Reader], None]


def new_id() -> str:
    return ID_PREFIX + os.urandom(8).hex()


class Attempt:
    """Facts wait in memory for the next commit, so that a plain change needs only T1 and T2."""

    def __init__(self, journal: Journal, history: writing.History, call: Body) -> None:
        self.journal = journal
        self.id = history.id
        self.call = call
        self.events = history.events
        self._history = history
        self._waiting: list[Fact] = [] if history.events else [("called", call)]
        self.dispatched = any(event.type == "dispatched" for event in history.events)
        self._dispatch_in_doubt = False
        self.sequel: Attempt | None = None  # once settled: what must follow, already called

    @classmethod
    def start(cls, journal: Journal, kind: str, call: Body, id_: str) -> "Attempt":
        """It counts as running until `end`."""
        call = {**call, "owner": journal.writer.begin(id_), "started": time.time_ns()}
        if journal.executor != HOST:
            call["executor"] = journal.executor  # what it stages before T1 is its to remove, too
        return cls(journal, writing.History(id_, kind, []), call)

    @classmethod
    def resume(cls, journal: Journal, events: list[Event]) -> "Attempt":
        first = events[0]
        return cls(journal, writing.History(first.operation, first.kind, events), first.body)

    def end(self) -> None:
        settled = self.events[-1].type == "receipt" if self.events else not self._dispatch_in_doubt
        self.journal.writer.end(self.id, settled)
        if self.sequel:
            self.sequel.end()

    def note(self, name: str, body: Body) -> None:
        """Record something with the next commit."""
        self._waiting.append(("noted", {"note": name, **body}))

    def notes(self, name: str) -> list[Body]:
        """Committed or not."""
        known = [(event.type, event.body) for event in self.events] + self._waiting
        return [body for type_, body in known if type_ == "noted" and body["note"] == name]

    def commit(self, bundle: bytes | None = None) -> None:
        facts, history = self._waiting, self._history
        if facts:
            self.events += self.journal.database.write(
                lambda connection: writing.append(connection, history, facts, bundle),
                may_use_reserve=self.dispatched,
            )
            self._waiting = []

    def commit_sealed(self, entries: Sequence[bytes]) -> None:
        try:
            self._waiting += [("sealed", {"data": data}) for data in entries]
            self.commit()
        finally:
            self._waiting = [fact for fact in self._waiting if fact[0] != "sealed"]
        # They do not change an operation's state, and each commit would go through them all.
        self.events[:-1] = [event for event in self.events[:-1] if event.type != "sealed"]

    def dispatch(
        self,
        preparation: Body,
        guard: Guard,
        bundle: bytes | None,
        reserve: int,
        sealed: Sequence[bytes] = (),
    ) -> None:
        """T1. `guard` runs inside the commit, and raises to prevent it.

        `reserve` is the room that T2 needs. Only what frees room asks for none, and may take it.
        """
        facts = self._up_to_dispatch(preparation) + [("sealed", {"data": data}) for data in sealed]

        def work(connection: sqlite3.Connection) -> list[Event]:
            guard(Reader.within(connection))
            return writing.append(connection, self._history, facts, bundle)

        self.journal.database.reserve.ensure(reserve)
        try:
            self.events += self.journal.database.write(work, may_use_reserve=not reserve)
        except BaseException as error:
            by_guard = isinstance(error, SurefootError) and not isinstance(error, JournalFailure)
            self._dispatch_in_doubt = not by_guard
            raise
        self._waiting, self.dispatched = [], True
        self.journal.writer.running[self.id].mark(self.id)

    def settle(self, settlement: Settlement) -> Receipt:
        """T2. Its commit also overwrites whatever a failed T1 left in the write-ahead log."""
        if settlement.sequel:
            self.sequel = self.start(self.journal, self._history.kind, settlement.sequel, new_id())
            # A commit that fails may yet have called it, and then it too is left to recovery.
            self.sequel._dispatch_in_doubt = True
        sequel = self.sequel

        def work(connection: sqlite3.Connection) -> tuple[writing.Settled, list[Event]]:
            settled = writing.settle(connection, self._history, self._waiting, settlement)
            if sequel is None:
                return settled, []
            return settled, writing.append(connection, sequel._history, sequel._waiting, None)

        try:
            settled, called = self.journal.database.write(work, may_use_reserve=True)
        except JournalFailure as failure:
            if not (self.dispatched or self._dispatch_in_doubt):
                raise
            raise Unsettled(
                "unsettled",
                f"{failure} How {self.id} ended is not recorded, and it may have taken effect. "
                "Run `surefoot recover` once the cause is fixed.",
            ) from failure
        if sequel:
            sequel.events += called
            sequel._waiting = []
        return self._publish(settled)

    def record(
        self,
        preparation: Body,
        guard: Guard,
        settlement: Settlement,
        bundle: bytes | None = None,
        kind: str | None = None,
    ) -> Receipt:
        """T1 and T2 in one commit, for an operation whose whole effect is its record."""
        facts = self._up_to_dispatch(preparation)
        history = self._history._replace(kind=kind or self._history.kind)

        def work(connection: sqlite3.Connection) -> writing.Settled:
            guard(Reader.within(connection))
            return writing.settle(connection, history, facts, settlement, bundle)

        return self._publish(self.journal.database.write(work, may_use_reserve=True))

    def _up_to_dispatch(self, preparation: Body) -> list[Fact]:
        executor = {"executor": self.journal.executor, "user": os.geteuid()}
        return [*self._waiting, ("prepared", preparation), ("dispatched", executor)]

    def _publish(self, settled: writing.Settled) -> Receipt:
        self.events += settled.events
        self._waiting = []
        receipt = settled.events[-1]
        # The journal has the receipt. If its file cannot be written now, the next writer will.
        with suppress(OSError, SurefootError):
            self.journal.writer.publisher.publish(receipt, settled.previous_receipt)
        return Receipt(receipt.body["line"])
