"""A change that is kept, one that is rolled back, one that is killed, and an undo.

Runs the `surefoot` command on a temporary copy of shop/, and stops if an outcome is wrong.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent
CHECK = "python -B check.py"


def main() -> None:
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.environ.pop("SUREFOOT_STATE", None)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(EXAMPLES / "changes", Path(folder, "changes"))
        os.chdir(shutil.copytree(EXAMPLES / "shop", Path(folder, "shop")))
        os.mkdir(".surefoot")  # makes this the root, even if the temporary folder is in a checkout
        tour()


def tour() -> None:
    original = files()

    heading("1. A change whose check passes is kept.")
    run("apply", "../changes/add-jam.diff", "--check", CHECK)
    with_jam = files()
    expect(b"jam" in with_jam["prices.py"] and "NEWS.md" in with_jam, "both files are written")

    heading("2. A change whose check fails is rolled back.")
    run("apply", "../changes/break-total.json", "--check", CHECK, exit_code=1)
    expect(files() == with_jam, "every file is as it was")

    heading("3. A change that is killed before its check has passed is taken back by recovery.")
    kill_during_check("../changes/rename-prices.patch")
    expect("menu.py" in files(), "the unchecked change is on disk")
    run("status", exit_code=4)
    run("recover")
    expect(files() == with_jam, "every file is as it was")

    heading("4. Undo takes back the change that was kept.")
    run("undo")
    expect(files() == original, "the shop is as it began")

    heading("5. Each attempt has left a receipt.")
    run("log")
    run("receipts", "verify")


def start(*arguments: str) -> subprocess.Popen[bytes]:
    print(f"$ surefoot {shlex.join(arguments)}", flush=True)
    return subprocess.Popen(["surefoot", *arguments])


def run(*arguments: str, exit_code: int = 0) -> None:
    if (code := start(*arguments).wait()) != exit_code:
        sys.exit(f"Expected exit code {exit_code}, not {code}.")


def kill_during_check(patch: str) -> None:
    process = start("apply", patch, "--check", "touch ../checking; sleep 60")
    while not Path("../checking").exists():
        if process.poll() is not None:
            sys.exit("The change ended before its check began.")
        time.sleep(0.01)
    print(f"$ kill -KILL {process.pid}", flush=True)
    process.kill()
    process.wait()


def files() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def expect(holds: bool, claim: str) -> None:
    if not holds:
        sys.exit(f"Expected that {claim}, but the files are: {files()}")
    print(f"Confirmed: {claim}.", flush=True)


def heading(text: str) -> None:
    print(f"\n{text}\n", flush=True)


if __name__ == "__main__":
    main()
