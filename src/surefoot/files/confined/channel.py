"""Messages between a host and its worker, who speak strictly in turn."""

import io
import os
import pickle
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args

from surefoot.files.changes import Change
from surefoot.files.site import Site

_POLL_MILLISECONDS = 100


class HungUp(Exception):
    """The other side is gone."""


class Relayed(Exception):
    """Stands in the worker for an exception of the host program, whose class it may not have."""

    def __repr__(self) -> str:
        return str(self)


class Channel:
    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # whatever default time-out the program has set
        self._socket = end
        self._incoming = end.makefile("rb")
        self._process = os.getpid()

    def send(self, *message: object) -> None:
        data = io.BytesIO()
        _Pickler(data).dump(message)
        try:
            self._socket.sendall(data.getbuffer(), socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise HungUp from None

    def receive(self, site: Site | None = None) -> Any:
        """`site` takes the place of the sender's own."""
        try:
            return _Unpickler(self._incoming, site).load()
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise HungUp from None

    def wait(self, is_alive: Callable[[], bool]) -> None:
        """A process forked at the wrong instant holds the other end open, so its end can't tell."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        while not poller.poll(_POLL_MILLISECONDS):
            if not is_alive():
                raise HungUp

    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def close(self) -> None:
        if not self.is_inherited():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # forked children have copies
        self._incoming.close()
        self._socket.close()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        return "site" if isinstance(value, Site) else None

    def reducer_override(self, value: Any) -> Any:
        """The worker does not load the program, so the program's subclasses go as their bases."""
        if isinstance(value, str):
            return str, (str.__str__(value),)
        for plain in (bytes, int, float):
            if issubclass(type(value), plain):
                return plain, (plain(value),)
        for kind in get_args(Change):
            if isinstance(value, kind) and type(value) is not kind:
                fields = {name: getattr(value, name) for name in ("path", *kind.__slots__)}
                return object.__new__, (kind,), (None, fields)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BufferedReader, site: Site | None) -> None:
        super().__init__(file)
        self._site = site

    def persistent_load(self, name: object) -> Site | None:
        return self._site
