"""The SDK's real client, for sync code, and the servers that it is pointed at."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types

SUREFOOT = [sys.executable, "-m", "surefoot", "mcp"]
REFERENCE_PACKAGE, REFERENCE_VERSION = "@modelcontextprotocol/server-filesystem", "2026.8.31"


def reference():
    """The npm server's command, installed once into the user's cache. None without npm."""
    if not (shutil.which("npm") and shutil.which("node")):
        return None
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "surefoot-tests"
    folder = cache / f"server-filesystem-{REFERENCE_VERSION}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            package = f"{REFERENCE_PACKAGE}@{REFERENCE_VERSION}"
            install = ["npm", "install", "--prefix", f"{scratch}/new", *quiet, package]
            subprocess.run(install, check=True, timeout=300, stdout=subprocess.DEVNULL)
            if not folder.exists():
                os.rename(f"{scratch}/new", folder)
    return ["node", str(folder / "node_modules" / REFERENCE_PACKAGE / "dist/index.js")]


def text(result):
    return "\n".join(block.text for block in result.content)


class Connection:
    def __init__(self, portal, pid_file):
        self.portal = portal
        self.client = None
        self.roots = []
        self._pid_file = pid_file

    def start(self, tool, meta=None, **arguments):
        call = partial(self.client.call_tool, tool, arguments, 60, meta=meta)
        return self.portal.start_task_soon(call)

    def call(self, tool, meta=None, **arguments):
        return self.start(tool, meta, **arguments).result()

    def succeed(self, tool, meta=None, **arguments):
        result = self.call(tool, meta, **arguments)
        assert not result.is_error, text(result)
        return text(result)

    def fail(self, tool, meta=None, **arguments):
        result = self.call(tool, meta, **arguments)
        assert result.is_error, text(result)
        return text(result)

    def ask(self, method, *arguments, **options):
        return self.portal.call(partial(getattr(self.client, method), *arguments, **options))

    def change_roots(self, *folders):
        self.roots = folders
        notice = types.RootsListChangedNotification()
        self.portal.call(self.client.session.send_notification, notice)

    def kill(self, number=signal.SIGKILL):
        os.kill(int(self._pid_file.read()), number)

    async def list_roots(self, context):
        return types.ListRootsResult(roots=[types.Root(uri=each.as_uri()) for each in self.roots])


@contextmanager
def connect(*command, with_roots=False, environment=(), **options):
    passed_on = {name: os.environ.get(name, "") for name in ("SUREFOOT_HOME", "PYTHONPATH")}
    with start_blocking_portal() as portal, tempfile.NamedTemporaryFile() as pid_file:
        server = StdioServerParameters(
            command="sh",
            args=["-c", 'echo $$ >"$0"; exec "$@"', pid_file.name, *map(str, command)],
            env=passed_on | {"TZ": "UTC"} | dict(environment),
        )
        connection = Connection(portal, pid_file)
        if with_roots:
            options["list_roots_callback"] = connection.list_roots
        with portal.wrap_async_context_manager(Client(server, **options)) as connection.client:
            yield connection
