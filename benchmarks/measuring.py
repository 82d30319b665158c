"""What the benchmarks share. Each figure is a ratio of medians, taken in turns in one run."""

import argparse
import compileall
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import surefoot

SUREFOOT = str(Path(sys.executable).with_name("surefoot"))
PYTHON_START = [sys.executable, "-c", "import sqlite3, json, hashlib"]


def run(*command, cwd=None, stdin=None, expect=0):
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True)
    assert done.returncode == expect, (command, done.stdout[-2000:], done.stderr[-2000:])
    return done.stdout


def peak_mib(*command, cwd=None):
    """Measured by a bare interpreter, since a child starts with its parent's high-water mark."""
    script = (
        "import os, sys; _, status, use = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:],"
        " os.environ), 0); print(use.ru_maxrss); sys.exit(status != 0)"
    )
    return int(run(sys.executable, "-S", "-c", script, *command, cwd=cwd).split()[-1]) / 1024


def medians(rounds, *works, between=lambda: None):
    """Seconds for each of `works`. `between` runs before each, and is not timed."""
    samples = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, samples, strict=True):
            between()
            started = time.perf_counter()
            work()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in samples]


def report(name, ours, baseline, *, at_most=None, at_least=None):
    """With `at_least`, the ratio is of speeds rather than of times."""
    ratio = ours / baseline if at_most else baseline / ours
    met = ratio <= at_most if at_most else ratio >= at_least
    target = f"at most {at_most}x" if at_most else f"at least {at_least}x"
    times = f"{ours * 1000:10.3f} ms against {baseline * 1000:10.3f} ms"
    print(f"{name:<44}{times} {ratio:6.2f}x  {target}: {'met' if met else 'MISSED'}", flush=True)


def report_memory(name, mib):
    print(f"{name:<44}{mib:10.0f} MiB  under 200: {'met' if mib < 200 else 'MISSED'}", flush=True)


def two_commits(folder):
    """The least that a journal can do for one operation."""
    database = sqlite3.connect(folder / "baseline.db", isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE events (body)"
    )

    def commit():
        database.execute("INSERT INTO events VALUES (?)", ("x" * 200,))

    return commit


def main(*benchmarks):
    named = {each.__name__.replace("_", "-"): each for each in benchmarks}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(named))
    parser.add_argument("--in", dest="folder", help="a folder on the file system to measure")
    options = parser.parse_args()
    compileall.compile_dir(surefoot.__path__[0], quiet=1)
    for name in options.names or named:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            os.environ["SUREFOOT_HOME"] = f"{folder}/home"
            named[name](Path(folder))
