"""Finds the questions that some work opens with, so that they can travel with the lock's request.

Every other writer waits through each round trip that is made under the lock.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from surefoot.core.errors import SurefootError
from surefoot.journal.database import Transaction
from surefoot.journal.postgres.session import Query
from surefoot.journal.reading import HEAD, LAST_RECEIPT


class _Over(Exception):
    """The work is about to write."""


class _Rehearsal:
    """An empty journal, which is how a new intent finds the real one."""

    def __init__(self) -> None:
        self.asked: list[Query] = []

    def rows(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        if query in (HEAD, LAST_RECEIPT):
            raise _Over
        self.asked.append((query, tuple(parameters)))
        return []

    def stream(self, query: str) -> Iterable[Any]:
        raise _Over

    def execute(self, statement: str, parameters: Sequence[object] = ()) -> None:
        raise _Over


def first_questions(work: Callable[[Transaction], object]) -> list[Query]:
    rehearsal = _Rehearsal()
    with suppress(_Over, SurefootError):
        work(rehearsal)
    return rehearsal.asked
