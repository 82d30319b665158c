"""A real PostgreSQL server of our own, and a relay on loopback that can lose what it carries."""

import glob
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress

NOBODY = 65534  # the server refuses to run as root


def programs():
    """The folder of `initdb`, which Debian keeps off PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return os.path.dirname(os.path.realpath(found)) if found else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.data, self.port = f"{folder}/data", free_port()
        self.url = f"postgresql://surefoot@127.0.0.1:{self.port}/postgres"
        self._folder = folder
        self._run("initdb", "--username=surefoot", "--auth=trust", "--no-sync", "--encoding=UTF8")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "start", "--wait", f"--log={self._folder}/log", "-o", options)

    def crash(self):
        """With no checkpoint and no goodbye, so that it starts by recovering."""
        self._run("pg_ctl", "stop", "--mode=immediate")

    def _run(self, program, *arguments):
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        command = [f"{programs()}/{program}", f"--pgdata={self.data}", *arguments]
        done = subprocess.run(command, cwd="/", capture_output=True, text=True, **user)
        assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def running_server(parent=None):
    with tempfile.TemporaryDirectory(prefix="surefoot-postgres-", dir=parent) as folder:
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            with suppress(AssertionError):  # it was left down
                server.crash()


class Relay:
    """`on_request(data)` may answer "drop", to lose that and cut the connection, or "mute", to
    pass it on and lose the reply."""

    def __init__(self, port):
        self.on_request = lambda data: None
        self.is_down = False
        self._upstream = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self.url = f"postgresql://surefoot@127.0.0.1:{self._listener.getsockname()[1]}/postgres"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with client, suppress(OSError):
            if self.is_down:
                return
            with socket.create_connection(("127.0.0.1", self._upstream)) as server:
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets.add(client)
                try:
                    self._shuttle(client, server)
                finally:
                    self._sockets.discard(client)

    def _shuttle(self, client, server):
        verdict = None
        while True:
            for source in select.select([client, server], [], [])[0]:
                if not (data := source.recv(1 << 16)) or (source is server and verdict == "mute"):
                    return
                if source is client and (verdict := self.on_request(data)) == "drop":
                    return
                (server if source is client else client).sendall(data)
