"""A charge is killed between its POST and the reply, and the customer still pays once.

Runs a copy of billing.py in a temporary folder, with a temporary key. Stops if an outcome is wrong.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from payments import Payments

PROGRAMS = {"python": [sys.executable], "surefoot": [sys.executable, "-m", "surefoot"]}
CHARGE = ("python", "billing.py", "order-17", "500")


def main() -> None:
    application = Path(__file__).resolve().with_name("billing.py")
    for name in ("STATE", "KEY", "OLD_KEY"):
        os.environ.pop(f"SUREFOOT_{name}", None)
    with tempfile.TemporaryDirectory() as folder, Payments() as server:
        os.environ["SUREFOOT_HOME"] = f"{folder}/home"
        os.environ["PAYMENTS_PORT"] = str(server.server_port)
        os.makedirs(f"{folder}/app/.surefoot")  # makes app/ the root, even inside a checkout
        os.chdir(f"{folder}/app")
        shutil.copy(application, ".")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            demonstrate(server)
        finally:
            server.may_reply.set()
            server.shutdown()


def demonstrate(server: Payments) -> None:
    heading("1. The server takes the money. The program is killed before the reply.")
    with start(*CHARGE) as process:
        while not server.charged.wait(0.05):
            if process.poll() is not None:
                sys.exit("The program ended before it had sent the charge.")
        print(f"$ kill -KILL {process.pid}", flush=True)
        process.kill()
    server.may_reply.set()

    heading("2. The journal shows a charge that began and did not end.")
    run("surefoot", "status", exit_code=4)

    heading("3. The server does not list the charge yet. That proves nothing, so a repeat is held.")
    run(*CHARGE, exit_code=4)

    heading("4. Once the server lists it, the action's observer finds it.")
    server.update_listing()
    run("surefoot", "reconcile", "--app", "billing")
    run("surefoot", "status")

    heading("5. A repeat now gets the id that the observer found, and sends nothing.")
    result = run(*CHARGE).strip()
    if [each["id"] for each in server.charges] != [result]:
        sys.exit(f"Expected the one charge {result}, but the server has: {server.charges}")
    print(f"Confirmed: the server has one charge, {server.charges[0]}.")


def start(program: str, *arguments: str) -> subprocess.Popen[str]:
    print(f"$ {shlex.join([program, *arguments])}", flush=True)
    return subprocess.Popen([*PROGRAMS[program], *arguments], stdout=subprocess.PIPE, text=True)


def run(*command: str, exit_code: int = 0) -> str:
    process = start(*command)
    output, _ = process.communicate()
    print(output, end="", flush=True)
    if process.returncode != exit_code:
        sys.exit(f"Expected exit code {exit_code}, not {process.returncode}.")
    return output


def heading(text: str) -> None:
    print(f"\n{text}\n", flush=True)


if __name__ == "__main__":
    main()
