"""All that is asked of git. None of it writes to a repository, and each part can do without git."""

import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch

from surefoot.journal.location import git_folder

_SECRET_NAMES = (".env", ".env.*", "*.env", "*.pem", "*.key", "id_rsa*", "id_ed25519*", ".netrc")


def _git(folder: str, *arguments: str, given: bytes = b"") -> tuple[int, bytes]:
    import subprocess

    # A repository's own configuration must not get to run a program.
    command = ["git", "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments]
    environment = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, input=given, capture_output=True
        )
    except OSError:
        return 255, b""
    return done.returncode, done.stdout


def _paths(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def tracked_files(root: str) -> list[str]:
    return _paths(_git(root, "ls-files", "-z", "--recurse-submodules")[1])


def private_among(root: str, paths: Iterable[str]) -> set[str]:
    """The files whose content no diff shows: ignored ones, and those named like secrets."""
    import tempfile

    paths = set(paths)
    given = b"".join(os.fsencode(f"./{path}") + b"\0" for path in paths)
    with tempfile.TemporaryDirectory() as empty:
        if not (repository := git_folder(root)):  # a .gitignore counts all the same
            _git(repository := empty, "init", "--quiet", "--bare", "--template=")
        place = (f"--git-dir={repository}", f"--work-tree={root}")
        output = _git(root, *place, "check-ignore", "--no-index", "-z", "--stdin", given=given)[1]
    named = {p for p in paths if any(fnmatch(p.rpartition("/")[2], name) for name in _SECRET_NAMES)}
    return named | {path.removeprefix("./") for path in _paths(output)}


def merge(now: bytes, left: bytes, wanted: bytes, label: str) -> tuple[bytes, bool] | None:
    """`now` with the change from `left` to `wanted`, and whether it has conflict markers.

    None for binary files, or without git.
    """
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        for name, content in (("now", now), ("left", left), ("wanted", wanted)):
            with open(f"{folder}/{name}", "wb") as file:
                file.write(content)
        labels = ("-L", "now", "-L", f"after {label}", "-L", f"before {label}")
        code, merged = _git(folder, "merge-file", "--stdout", *labels, "now", "left", "wanted")
    return (merged, code > 0) if 0 <= code <= 127 else None


def head(root: str) -> str | None:
    """The branch and its commit. Read from the files where they say it, which is much quicker."""
    if not (folder := git_folder(root)):
        return None
    with suppress(OSError):
        with open(f"{folder}/HEAD", errors="replace") as file:
            text = file.read(4096).strip()
        if not text.startswith("ref: refs/heads/"):
            return text[:12]
        branch = text.removeprefix("ref: refs/heads/")
        with suppress(OSError), open(f"{folder}/refs/heads/{branch}", errors="replace") as file:
            return f"{branch} at {file.read(12)}"
        commit = _git(root, "rev-parse", "--quiet", "--verify", "HEAD")[1][:12].decode()
        return f"{branch} at {commit or 'no commit'}"
    return None


def describe_move(before: str | None, now: str | None) -> str:
    if before == now or before is None:
        return ""
    return f" Git's HEAD has moved from {before} to {now or 'nowhere'}, and is left there."
