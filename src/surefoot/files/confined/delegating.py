"""Hands a workspace's calls to workers, one for each call in progress, and outlives their death."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from surefoot.core.errors import Refused, Unsettled
from surefoot.core.events import Body, facts
from surefoot.core.receipt import Receipt
from surefoot.files.confined import landlock
from surefoot.files.confined.channel import HungUp
from surefoot.files.confined.serving import Opener
from surefoot.files.confined.worker import Worker
from surefoot.files.reporting import Report
from surefoot.files.site import Site
from surefoot.journal import cancellation
from surefoot.journal.attempt import new_id
from surefoot.journal.lifecycle import Lifecycle

T = TypeVar("T")
_IDLE_WORKERS = 4


class _NoWorker(Refused):
    """The call never reached a worker."""


class Delegate:
    """Each `function` runs in a worker, and gets that worker's own workspace first."""

    def __init__(self, site: Site, opener: Opener) -> None:
        self._site = site
        self._opener = opener

    def perform(
        self,
        lifecycle: Lifecycle,
        function: Callable[..., Receipt],
        kind: str,
        call: Body,
        request: object,
        wait: float,
        id_: str | None,
    ) -> Receipt:
        lifecycle.require_journal()
        id_ = id_ or new_id()
        with cancellation.Deferred():
            try:
                return self._traced(function, kind, call, request, wait, id_)
            except _NoWorker as error:
                refusal: Refused = error
            except HungUp:
                lifecycle.recover()
                if receipt := self._receipt_of(id_):
                    return receipt
                refusal = Refused("interrupted", "Its worker died before it changed any file.")
            attempt, _ = lifecycle.begin(kind, call, id_)
            try:
                return attempt.settle(Report(id_, attempt.call, []).refused(refusal))
            finally:
                attempt.end()

    def recover(self, function: Callable[[Any], list[Receipt]]) -> list[Receipt] | None:
        """None without Landlock. A failure that may pass is no reason to park, so that raises."""
        try:
            return self._call(function)
        except _NoWorker as error:
            if error.code == landlock.UNAVAILABLE:
                return None
            cause = error.message
        except HungUp:
            cause = "The confined worker died."
        message = f"{cause} An interrupted change is not settled yet. Run `surefoot recover`."
        raise Unsettled("unsettled", message)

    def tidy(self, function: Callable[[Any], None]) -> None:
        """For work that can wait for the next call."""
        with suppress(_NoWorker, HungUp):
            self._call(function)

    def _traced(
        self,
        function: Callable[..., Receipt],
        kind: str,
        call: Body,
        request: object,
        wait: float,
        id_: str,
    ) -> Receipt:
        """The worker has the attempt, but no telemetry."""
        trace, receipt = self._site.journal.tracer.start(id_, call), None
        try:
            receipt = self._call(function, kind, call, request, wait, id_)
            return receipt
        finally:
            trace.end(receipt)

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        worker, idle = self._take_worker(), self._site.idle_workers
        try:
            result: T = worker.call(function, *arguments)
            return result
        finally:
            if worker.is_usable() and len(idle) < _IDLE_WORKERS:
                idle.append(worker)
            else:
                worker.close()

    def _take_worker(self) -> Worker:
        with suppress(IndexError):
            while not (worker := self._site.idle_workers.pop()).is_usable():
                worker.close()
            return worker
        try:
            return Worker(self._site, self._opener)
        except Refused as refusal:
            raise _NoWorker(refusal.code, refusal.message, refusal.path) from None
        except (OSError, HungUp) as error:
            why = error.strerror if isinstance(error, OSError) else "it ended at once"
            raise _NoWorker("no-worker", f"The confined worker did not start: {why}.") from error

    def _receipt_of(self, id_: str) -> Receipt | None:
        """None if the worker recorded nothing. Any process may have been the one to recover it."""
        events = self._site.journal.reader.events(id_)
        for receipt in facts(events, "receipt"):
            return Receipt(receipt["line"])
        if events:
            message = f"The worker died, and how {id_} ended is not known. See `surefoot status`."
            raise Unsettled("unsettled", message)
        return None
