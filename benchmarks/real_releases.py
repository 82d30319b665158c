"""Apply the differences between real source releases, and compare the result with git's trees.

    python benchmarks/real_releases.py [NAME=VERSION,VERSION,...]...

Downloads through pip, which runs each release's build backend to read its metadata. Exits 1 if
any apply or undo gives another tree than git's.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

RELEASES = [
    "Django=4.1,4.2,5.0,5.1",
    "sympy=1.10,1.11,1.12,1.13.0",
    "Sphinx=6.2.1,7.0.0,7.2.0,8.0.0",
]
# The user's settings and a release's .gitattributes must not rewrite any bytes.
GIT_ENV = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
ATTRIBUTES = "* -text -ident -filter -working-tree-encoding\n"
KINDS = {
    "files": b"\ndiff --git ",
    "new": b"\nnew file mode ",
    "deleted": b"\ndeleted file mode ",
    "renamed": b"\nrename from ",
    "copied": b"\ncopy from ",
    "modes": b"\nnew mode ",
    "binary": b"\nGIT binary patch\n",
    "hunks": b"\n@@ ",
}


def git(repo: Path, *arguments: str) -> bytes:
    author = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    command = ["git", "-C", str(repo), *author, "-c", "gc.auto=0", *arguments]
    return subprocess.run(command, env=GIT_ENV, stdout=subprocess.PIPE, check=True).stdout


def tree_on_disk(repo: Path) -> str:
    git(repo, "read-tree", "--empty")  # forget the cached file times, so that every file is read
    git(repo, "add", "-A", "-f")
    return git(repo, "write-tree").decode().strip()


def commit_release(repo: Path, name: str, version: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--no-binary", name, "--dest", folder]
        download = [sys.executable, "-m", "pip", "download", *options, f"{name}=={version}"]
        subprocess.run(download, check=True)
        [archive] = Path(folder).iterdir()
        shutil.unpack_archive(archive, Path(folder, "source"), filter="data")
        [source] = Path(folder, "source").iterdir()
        git(repo, "read-tree", "--empty")
        git(repo, f"--work-tree={source}", "add", "-A", "-f")
    git(repo, "commit", "--quiet", "--message", version)
    return git(repo, "write-tree").decode().strip()


def surefoot(repo: Path, *arguments: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "surefoot", *arguments]
    result = subprocess.run(command, cwd=repo, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout[-2000:], result.stderr[-2000:], file=sys.stderr)
    return time.perf_counter() - started


def try_pair(repo: Path, label: str, old: str, new: str) -> Counter[str]:
    patch = repo.with_suffix(".patch")
    text = git(repo, "diff", "--binary", "-M", "-C", "-l0", old, new)
    patch.write_bytes(text)
    git(repo, "read-tree", "--reset", "-u", old)
    counts = Counter({kind: (b"\n" + text).count(mark) for kind, mark in KINDS.items()})
    applying = surefoot(repo, "apply", str(patch))
    counts["applied exactly"] = int(tree_on_disk(repo) == new)
    undoing = surefoot(repo, "undo")
    counts["undone exactly"] = int(tree_on_disk(repo) == old and counts["applied exactly"])
    timing = f"{len(text) / 2**20:.1f} MiB, apply {applying:.1f} s, undo {undoing:.1f} s"
    print(f"{label}: {summary(counts)} ({timing})", flush=True)
    return counts


def try_package(folder: Path, name: str, versions: list[str]) -> list[Counter[str]]:
    repo = folder / name
    git(folder, "init", "--quiet", name)
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/attributes").write_text(ATTRIBUTES)
    trees = {version: commit_release(repo, name, version) for version in versions}
    return [
        try_pair(repo, f"{name} {old} to {new}", trees[old], trees[new])
        for old, new in pairwise(versions)
    ]


def summary(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())


def main() -> int:
    total: Counter[str] = Counter()
    for wanted in sys.argv[1:] or RELEASES:
        name, _, versions = wanted.partition("=")
        with tempfile.TemporaryDirectory() as folder:
            for counts in try_package(Path(folder), name, versions.split(",")):
                total.update({"pairs": 1, **counts})
    print(f"Total: {summary(total)}")
    return 0 if total["pairs"] == total["undone exactly"] > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
