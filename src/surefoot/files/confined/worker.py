"""The host's hold on one worker process: it starts it, calls it and answers its questions."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from surefoot.commands.recording import Order, carry_out
from surefoot.core.errors import Refused, SurefootError
from surefoot.files.confined import landlock
from surefoot.files.confined.channel import Channel, HungUp, Relayed
from surefoot.files.confined.serving import Opener, Terms, serve
from surefoot.files.site import Site
from surefoot.journal import cancellation

_PROGRAM = (
    f"import sys; sys.path += sys.argv[2:]; from {serve.__module__} import serve; "
    "serve(int(sys.argv[1]))"
)


class Worker:
    """A new interpreter, since a fork would carry the host's threads' locks and its open files."""

    def __init__(self, site: Site, opener: Opener) -> None:
        landlock.require()
        self._site = site
        self._relayed: list[BaseException] = []
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        try:
            with theirs:
                self._process = _start(theirs.fileno(), site.journal.folder)
        except BaseException:
            self._channel.close()
            raise
        state, shared = site.journal.folder, site.state_may_be_shared
        try:
            self._converse(
                Terms(os.getpid(), site.root, site.identity, site.start, state, shared, opener)
            )
        except BaseException:
            self.close()
            raise

    def is_usable(self) -> bool:
        return not self._channel.is_inherited() and self._process.poll() is None

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Raises HungUp if the worker died, and only once it is wholly gone."""
        return self._converse(function, arguments)

    def close(self) -> None:
        """A worker that is in a call rolls back at its next question."""
        self._channel.close()
        if self._channel.is_inherited():
            self._process.returncode = 0  # it is not this process's child
        self._process.wait()

    def _converse(self, *opening: object) -> Any:
        self._relayed = []
        try:
            self._channel.send(*opening)
            while True:
                self._channel.wait(self.is_usable)
                how, *values = self._channel.receive()
                if how in ("returned", "raised"):
                    break
                self._channel.send(*self._answer(how, values))
        except BaseException:
            self.close()
            raise
        if how == "returned":
            return values[0]
        if isinstance(values[0], Relayed | KeyboardInterrupt) and self._relayed:
            raise self._relayed[0]
        raise values[0]

    def _answer(self, question: str, values: list[Any]) -> tuple[str, object]:
        try:
            if question == "command":
                return "returned", self._run(*values)
            if question == "progress":
                self._site.progress(*values)
            cancellation.check()
        except BaseException as error:
            return "raised", self._stand_in(error)
        return "returned", None

    def _run(self, order: Order) -> object:
        def on_tick(stage: str) -> None:
            if not self.is_usable():
                raise HungUp  # ends the command, so that recovery does not race with it
            self._site.announce(stage)

        ending = carry_out(order, on_tick)
        return ending._replace(error=ending.error and self._stand_in(ending.error))

    def _stand_in(self, error: BaseException) -> BaseException:
        """An exception that the worker can load, and that the life cycle treats as the original."""
        if isinstance(error, SurefootError):
            kind = Refused if isinstance(error, Refused) else SurefootError
            return kind(error.code, error.message, error.path)
        if isinstance(error, OSError):
            return OSError(error.errno, error.strerror)
        self._relayed.append(error)
        return Relayed(repr(error)) if isinstance(error, Exception) else KeyboardInterrupt()


def _start(fd: int, state: str) -> subprocess.Popen[bytes]:
    above_package = __file__.rsplit("/", __name__.count(".") + 1)[0]
    # After the standard library, and never the current folder, where an agent may be writing.
    paths = [above_package, *(path for path in map(os.fspath, sys.path) if os.path.isabs(path))]
    options = ["-P", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
    return subprocess.Popen(
        [sys.executable, *options, "-c", _PROGRAM, str(fd), *paths],
        cwd="/",
        env={**os.environ, "SQLITE_TMPDIR": state},  # a large commit spills to a temporary file
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        pass_fds=[fd],
        start_new_session=True,  # what Ctrl-C means is for the host to say
    )
