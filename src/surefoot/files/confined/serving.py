"""The worker's side: confine this process, then do the host's calls one at a time."""

import os
import select
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from surefoot.commands.recording import Ending, Order
from surefoot.core.errors import Refused
from surefoot.files.confined import landlock
from surefoot.files.confined.channel import Channel, HungUp
from surefoot.files.site import Site
from surefoot.files.tree import FOLDER_FLAGS
from surefoot.journal import cancellation
from surefoot.journal.journal import LANDLOCK, Journal

Opener = Callable[[Site], Any]  # makes the worker's own workspace, which each call is given


class Terms(NamedTuple):
    """The workspace as the host opened it."""

    host: int
    root: str
    identity: tuple[int, int]
    start: str
    state: str
    state_may_be_shared: bool
    opener: Opener


def serve(fd: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    channel = Channel(socket.socket(fileno=fd))
    with suppress(HungUp):
        (terms,) = channel.receive()
        try:
            site = _confine(terms, channel)
        except (Refused, OSError) as error:
            return channel.send("raised", error)
        with closing(terms.opener(site)) as workspace:
            channel.send("returned", None)
            while True:
                function, arguments = channel.receive(site)
                with cancellation.Deferred():  # a signal ends the worker only after its answer
                    channel.send(*_outcome(partial(function, workspace, *arguments)))


def _outcome(call: Callable[[], object]) -> tuple[str, object]:
    try:
        return "returned", call()
    except BaseException as error:
        return "raised", error


def _confine(terms: Terms, channel: Channel) -> Site:
    site = _ServedSite(terms, channel)
    if site.identity != terms.identity:
        message = f"{terms.root} is no longer the folder that was opened. Open it again."
        raise Refused("no-workspace", message, terms.root)
    state = os.open(terms.state, FOLDER_FLAGS)
    try:
        landlock.restrict_writes_to((site.root_fd, state))
    finally:
        os.close(state)
    os.environ["TMPDIR"] = terms.state  # for a merge, which could write nowhere else
    _die_with(terms.host)  # only now, so that its thread is confined too
    return site


def _die_with(host: int) -> None:
    """PR_SET_PDEATHSIG would fire as soon as the thread that started the worker ends."""
    ended = landlock.open_process(host)

    def watch() -> None:
        if os.getppid() == host:
            select.select([ended], [], [])
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


class _ServedSite(Site):
    """Progress, cancellation and commands are the host's, so each is a question to it."""

    def __init__(self, terms: Terms, channel: Channel) -> None:
        journal = Journal(terms.state, LANDLOCK)
        super().__init__(terms.root, terms.start, journal, partial(self._ask, "progress"))
        self.state_may_be_shared = terms.state_may_be_shared
        self._channel = channel

    def check_cancelled(self) -> None:
        super().check_cancelled()
        self._ask("cancelled?")

    def run_command(self, order: Order) -> Ending:
        ending: Ending = self._ask("command", order)
        return ending

    def _ask(self, *question: object) -> Any:
        try:
            self._channel.send(*question)
            how, value = self._channel.receive()
        except HungUp:
            raise Refused("cancelled", "Its caller stopped waiting.") from None
        if how == "raised":
            raise value
        return value
