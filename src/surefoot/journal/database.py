"""Connections to SQLite, shared by threads, and commits that threads share."""

import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, Generic, TypeVar

from surefoot.core.errors import CorruptState, Refused, SurefootError
from surefoot.journal import schema
from surefoot.journal.reserve import Reserve

T = TypeVar("T")
Connection = sqlite3.Connection

_BUSY_SECONDS = 60
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_NO_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)


class JournalFailure(Refused):
    """The journal could not be read or written. A commit that fails so may yet be on disk."""


class _Job(Generic[T]):
    __slots__ = ("done", "error", "may_use_reserve", "result", "work")
    result: T

    def __init__(self, work: Callable[[sqlite3.Connection], T], may_use_reserve: bool) -> None:
        self.work = work
        self.may_use_reserve = may_use_reserve
        self.done = False
        self.error: BaseException | None = None


class Database:
    def __init__(self, state: str) -> None:
        self._state = state
        self._path = f"{state}/{schema.JOURNAL}"
        self.reserve = Reserve(f"{state}/{schema.RESERVE}")
        self._waiting: deque[_Job[Any]] = deque()
        # Reads use the second connection only while the first is busy with a commit.
        self._connections: list[sqlite3.Connection | None] = [None, None]
        self.locks = (threading.Lock(), threading.Lock())

    def create(self) -> None:
        try:
            schema.create(self._state)
        except sqlite3.Error as error:
            raise translated(error, self._path) from error

    def rows(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        which = 0
        if not self.locks[0].acquire(blocking=False):
            which = 1
            self.locks[1].acquire()
        try:
            return self._connection(which).execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise translated(error, self._path) from error
        finally:
            self.locks[which].release()

    @contextmanager
    def snapshot(self) -> Iterator[sqlite3.Connection]:
        """One unchanging view, for a long read that must not hold others up."""
        try:
            with closing(self._connect()) as connection:
                connection.execute("BEGIN")
                yield connection
        except sqlite3.Error as error:
            raise translated(error, self._path) from error

    def write(self, work: Callable[[sqlite3.Connection], T], *, may_use_reserve: bool) -> T:
        """Commit `work`, which may raise a SurefootError only before it has written anything."""
        job = _Job(work, may_use_reserve)
        self._waiting.append(job)
        try:
            with self.locks[0]:
                if not job.done:
                    self._commit([self._waiting.popleft() for _ in range(len(self._waiting))])
        finally:
            job.done = True  # a caller that was interrupted no longer wants it
        if job.error is not None:
            raise job.error
        return job.result

    def close(self) -> None:
        for which, connection in enumerate(self._connections):
            self._connections[which] = None
            if connection is not None:
                connection.close()
        self._waiting.clear()

    def _commit(self, jobs: list[_Job[Any]]) -> None:
        jobs = [job for job in jobs if not job.done]
        try:
            self._transact(jobs)
        except sqlite3.Error as error:
            for job in jobs:
                job.error = translated(error, self._path)
            # Only a write that found no room is tried again. A failed flush never is.
            again = [job for job in jobs if job.may_use_reserve]
            if again and _code(error) in _NO_SPACE and self.reserve.release():
                self._commit(again)
        except BaseException as error:
            for job in jobs:
                job.error = JournalFailure("journal-failed", f"A commit was cut short: {error!r}.")
            raise
        finally:
            for job in jobs:
                job.done = True

    def _transact(self, jobs: list[_Job[Any]]) -> None:
        connection = self._connection(0)
        try:
            connection.execute("BEGIN IMMEDIATE")
            for job in jobs:
                try:
                    job.error, job.result = None, job.work(connection)
                except SurefootError as error:
                    job.error = error
            connection.execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.execute("ROLLBACK")

    def _connection(self, which: int) -> sqlite3.Connection:
        connection = self._connections[which]
        if connection is None:
            try:
                connection = self._connect()
            except sqlite3.Error as error:
                if _code(error) not in _NO_SPACE or not self.reserve.release():
                    raise
                connection = self._connect()
            self._connections[which] = connection
        return connection

    def _connect(self) -> sqlite3.Connection:
        connection = connect(self._path, "rw")
        try:
            schema.check_format(connection, self._path)
        except BaseException:
            connection.close()
            raise
        return connection


def connect(path: str, mode: str) -> sqlite3.Connection:
    quoted = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    connection = sqlite3.connect(
        f"file:{quoted}?mode={mode}",
        uri=True,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        # A state folder can arrive with a clone, so its schema is not trusted to call out.
        connection.executescript(
            "PRAGMA trusted_schema = OFF; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
        )
    except BaseException:
        connection.close()
        raise
    return connection


def translated(error: sqlite3.Error, path: str) -> SurefootError:
    # An error with no code is Python's own, for stored text that is not UTF-8.
    if _code(error) & 0xFF in (0, *_DAMAGE):
        message = f"{path} is damaged: {error}. Run `surefoot doctor`."
        return CorruptState("damaged-journal", message, path)
    return JournalFailure("journal-failed", f"{path} cannot be used: {error}.", path)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0)
