"""Keeps a project in step with a Copier template: a change, a hand edit, a dropped output and a
failed build. Needs `pip install copier`. Runs in a temporary folder; stops if an outcome is wrong.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import copier

TEMPLATE = Path(__file__).resolve().with_name("template")
COMPILES = f"{shlex.quote(sys.executable)} -B service/settings.py"


def generate(**answers: object) -> None:
    """Always into an empty folder, so that what the template no longer makes is not there."""
    print(f"$ copier copy template ../generated  # {answers}")
    shutil.rmtree("../generated", ignore_errors=True)
    copier.run_copy("../template", "../generated", data=answers, defaults=True, quiet=True)


def surefoot(*arguments: str, expect: int = 0) -> None:
    print(f"$ surefoot {shlex.join(arguments)}", flush=True)
    code = subprocess.run([sys.executable, "-m", "surefoot", *arguments]).returncode
    if code != expect:
        sys.exit(f"Expected exit code {expect}, not {code}.")


def sync(*flags: str, expect: int = 0) -> None:
    surefoot("sync", "service", "--from", "../generated", "--to", "service", *flags, expect=expect)


def demonstrate() -> None:
    print("1. The first run.")
    generate()
    sync()

    print("\n2. An answer changes. CI would notice, and only one file is written.")
    generate(port="9000")
    sync("--dry-run", expect=1)
    sync()

    print("\n3. Somebody edits an output. It is not overwritten until they say so.")
    Path("service/README.md").write_text("# shop\n\nMy own notes.\n")
    sync(expect=3)
    sync("--on-edit", "overwrite")

    print("\n4. The template drops an output. No orphan is left behind.")
    generate(port="9000", health_check=False)
    sync(expect=3)
    sync("--on-stale", "prune")

    print("\n5. The output does not compile, so it does not stay.")
    generate(port="90 00", health_check=False)
    sync("--build", COMPILES, expect=1)

    print("\n6. The failures are remembered, and so is the hand edit.")
    surefoot("log", "--stats", "--recipe", "service")
    surefoot("receipts", "standing", "service", expect=1)
    for path in sorted(Path("service").iterdir()):
        print(f"\n{path}:\n{path.read_text()}", end="")


if __name__ == "__main__":
    for name in ("STATE", "KEY"):
        os.environ.pop(f"SUREFOOT_{name}", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SUREFOOT_HOME"] = f"{folder}/home"
        shutil.copytree(TEMPLATE, f"{folder}/template")  # out of any git repository
        os.makedirs(f"{folder}/project/.surefoot")  # makes project/ the root
        os.chdir(f"{folder}/project")
        demonstrate()
