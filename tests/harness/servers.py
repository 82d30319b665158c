"""Real servers on loopback that count their effects, and can lose or hold back a reply."""

import asyncio
import http.server
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult

# No settings of the user's, and no repository of a hook that runs the tests.
GIT_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")},
}


def git(folder, *arguments):
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=GIT_ENVIRONMENT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Server:
    """`reply` is "send", "drop" or "hold", and applies once the effect has been had."""

    def __init__(self):
        self.reply = "send"
        self.received = []
        self.released = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._conversations = []
        self._closing = False
        self._acceptor = threading.Thread(target=self._listen, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *error):
        self.released.set()
        self._closing = True
        self._acceptor.join()
        self.effects()
        self._listener.close()

    def count(self):
        return len(self.received)

    def effects(self):
        """Their number once every connection has ended, so that none can still come late."""
        self._accept()
        while self._conversations:
            conversation = self._conversations.pop()
            conversation.join(30)
            assert not conversation.is_alive(), "a client outlived Surefoot"
        return self.count()

    def rewind(self, count):
        self.effects()
        self.received[:] = [None] * count

    def _replies(self):
        if self.reply == "hold":
            self.released.wait(60)
        return self.reply != "drop"

    def _listen(self):
        while not self._closing:
            if select.select([self._listener], [], [], 0.05)[0]:
                self._accept()

    def _accept(self):
        with self._lock, suppress(BlockingIOError):
            while True:
                connection = self._listener.accept()[0]
                thread = threading.Thread(target=self._converse, args=[connection], daemon=True)
                thread.start()
                self._conversations.append(thread)

    def _converse(self, connection):
        with connection, suppress(OSError):
            self._serve(connection)


class HttpServer(Server):
    def __init__(self, tls=None):
        super().__init__()
        self._tls = tls
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}/private-path"
        self.status, self.body, self.headers = 201, b"private-reply", {}

    def _serve(self, connection):
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True)
        with connection:
            _HttpHandler(connection, ("127.0.0.1", 0), self)


class _HttpHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server, size = self.server, int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        if len(self.body) < size:
            return
        server.received.append(self)
        if server._replies():
            self.send_response(server.status)
            for name, value in {"Content-Length": len(server.body), **server.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(server.body)

    do_GET = do_PUT = do_POST

    def do_HEAD(self):
        """For observers: whether anything has arrived."""
        self.send_response(200 if self.server.received else 404)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class SmtpServer(Server):
    def __init__(self, *, starttls=None, tls=None):
        super().__init__()
        self._starttls, self._tls = starttls, tls
        self.address = f"127.0.0.1:{self.port}"
        self.verdict = "250 queued"
        self.unknown_users = set()
        self.logins = []

    def _serve(self, connection):
        asyncio.run(self._session(connection))

    async def _session(self, connection):
        ended = asyncio.Event()

        class Session(SMTP):
            def connection_lost(self, error):
                super().connection_lost(error)
                ended.set()

        session = Session(
            self,
            hostname="localhost",
            tls_context=self._starttls,
            authenticator=self._authenticate,
            auth_require_tls=False,  # so that a password in clear would be seen
        )
        loop = asyncio.get_running_loop()
        await loop.connect_accepted_socket(lambda: session, connection, ssl=self._tls)
        await ended.wait()

    def _authenticate(self, server, session, envelope, mechanism, login):
        self.logins.append(login.password.decode())
        return AuthResult(success=login.password == b"private-password", handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown_users:
            return f"550 {address} is unknown"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append(envelope)
        if not self._replies():
            server.transport.abort()
        return self.verdict


class GitServer(Server):
    """`git daemon` for one bare repository. It outlives its client, as a real remote does."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix="surefoot-"))
        self.repository = self.folder / "private.git"
        self.url = f"git://127.0.0.1:{self.port}/private.git"
        git(self.folder, "init", "--bare", "--template=", self.repository)
        git(self.repository, "config", "receive.autogc", "false")
        (self.repository / "hooks").mkdir()
        self._pushes = self.repository / "pushes"
        self._pushes.touch()
        self.hook("post-receive", "cat >>pushes")

    def __exit__(self, *error):
        (self.repository / "released").touch()
        super().__exit__(*error)
        shutil.rmtree(self.folder)

    def hook(self, name, script):
        path = self.repository / "hooks" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def refs(self):
        listing = git(self.repository, "for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split() for line in listing.splitlines())

    def count(self):
        return len(self._pushes.read_text().splitlines())

    def _serve(self, connection):
        options = ("--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none")
        subprocess.run(
            ["git", "daemon", *options, f"--base-path={self.folder}"],
            env=GIT_ENVIRONMENT,
            stdin=connection,
            stdout=connection,
            stderr=subprocess.DEVNULL,
        )
