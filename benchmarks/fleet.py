"""No-op actions in PostgreSQL, from several processes, beside bare commits and DBOS steps.

It starts a server of its own, with the default settings. DBOS is installed as for actions.py.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from actions import dbos_python
from measuring import main, medians, report

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from harness.postgres import running_server

CALLS = 200  # by each client, in each round

# Each makes one round of calls for each line that it reads.
_LOOP = """
print(flush=True)
for _ in sys.stdin:
    round_()
    print(answer(), flush=True)
"""
_START = "import itertools, os, sys, time\nnumbers, answer = itertools.count(), str\n"
BARE = """
import psycopg
connection = psycopg.connect(URL, autocommit=True)
def round_():
    for _ in range(2 * CALLS):
        connection.execute("INSERT INTO bare (body) VALUES (%s)", (b"x" * 200,))
"""
OURS = """
import surefoot
from surefoot.journal.postgres.session import Session

# How long the namespace's lock is held, from its grant to the commit's acknowledgement.
held, begin, commit = [0.0], Session.begin, Session.commit
def timed_begin(*arguments):
    begin(*arguments)
    held.append(time.perf_counter())
def timed_commit(session):
    commit(session)
    held[0] += time.perf_counter() - held.pop() if len(held) > 1 else 0
Session.begin, Session.commit = timed_begin, timed_commit
answer = lambda: held[0] / next(numbers)

@surefoot.Workspace(".").action("nothing")
def nothing(client: int, number: int) -> None:
    pass
def round_():
    for _ in range(CALLS):
        nothing(os.getpid(), next(numbers))
"""
DBOS = """
from dbos import DBOS
DBOS(config={
    "name": "benchmark", "system_database_url": URL, "executor_id": str(os.getpid()),
    "enable_otlp": False, "run_admin_server": False, "log_level": "ERROR",
})
@DBOS.step()
def nothing(number):
    return None
@DBOS.workflow()
def round_():
    for _ in range(CALLS):
        nothing(next(numbers))
DBOS.launch()
"""


@contextmanager
def _clients(folder, server, program, count, python=sys.executable, namespaces=1):
    """Gives a function that makes one round in each, and returns what they answer."""
    script = f"{_START}URL, CALLS = {server.url!r}, {CALLS}{program}{_LOOP}os._exit(0)"
    with ExitStack() as stack:
        clients = []
        for number in range(count):
            (root := folder / os.urandom(4).hex()).mkdir()
            environment = {  # and no more: a DBOS variable could connect it to a hosted service
                "SUREFOOT_JOURNAL": server.url,
                "SUREFOOT_NAMESPACE": f"of-{count}-{namespaces}-{number % namespaces}",
                "SUREFOOT_KEY": "1" * 64,
                "SUREFOOT_HOME": str(folder / "home"),
            }
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            client = subprocess.Popen([python, "-c", script], cwd=root, env=environment, **pipes)
            clients.append(stack.enter_context(client))
            assert client.stdout.readline(), "a client did not start"

        def round_():
            for client in clients:
                client.stdin.write(b"\n")
            answers = [client.stdout.readline() for client in clients]
            assert all(answers), "a client stopped"
            return answers

        round_()
        yield round_


def _compare(folder, count):
    import psycopg

    folder.chmod(0o755)  # for the server's own user
    with running_server(folder) as server, ExitStack() as stack:
        with psycopg.connect(server.url, autocommit=True) as admin:
            admin.execute("CREATE TABLE bare (seq bigserial PRIMARY KEY, body bytea)")
        kinds = {
            "two bare commits": (BARE, count),
            "Surefoot": (OURS, count),
            "DBOS steps": (DBOS, count, dbos_python(folder)),
        }
        if count > 1:
            kinds["Surefoot, a namespace each"] = (OURS, count, sys.executable, count)
        rounds = [stack.enter_context(_clients(folder, server, *each)) for each in kinds.values()]
        each_call = [seconds / (count * CALLS) for seconds in medians(5, *rounds)]
        held = max(map(float, rounds[1]()))
    for name, seconds in zip(kinds, each_call, strict=True):
        print(f"{count} clients, {name:<30}{1 / seconds:8,.0f} a second")
    print(f"An action holds its namespace's lock for {held * 1000:.2f} ms.")
    report(f"{count} clients, and two bare commits", each_call[1], each_call[0], at_least=0.6)


def one_client(folder):
    _compare(folder, 1)


def eight_clients(folder):
    _compare(folder, 8)


if __name__ == "__main__":
    main(one_client, eight_clients)
