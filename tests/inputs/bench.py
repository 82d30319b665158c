"""What the input tests share: trees on disk, real git, and the real way in."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hypothesis import HealthCheck, settings

import surefoot

GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
}


class Link(NamedTuple):
    text: str


class Script(NamedTuple):
    content: bytes


def examples(usual):
    """SUREFOOT_EXAMPLES raises every property test's count, for long runs."""
    return settings(
        max_examples=max(usual, int(os.environ.get("SUREFOOT_EXAMPLES", 0))),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def lay_out(root, tree):
    """Make `root` hold exactly `tree`, apart from git's and Surefoot's own folders."""
    root.mkdir(exist_ok=True)
    for old in root.iterdir():
        if old.is_symlink() or old.is_file():
            old.unlink()
        elif old.name not in (".git", ".surefoot"):
            shutil.rmtree(old)
    for name, entry in tree.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry, Link):
            path.symlink_to(entry.text)
        else:
            path.write_bytes(entry.content if isinstance(entry, Script) else entry)
            path.chmod(0o755 if isinstance(entry, Script) else 0o644)
    return root


def tree_of(root):
    tree = {}
    for path in root.rglob("*"):
        name = path.relative_to(root)
        if name.parts[0] in (".git", ".surefoot"):
            continue
        if path.is_symlink():
            tree[str(name)] = Link(os.readlink(path))
        elif path.is_file():
            content = path.read_bytes()
            tree[str(name)] = Script(content) if path.stat().st_mode & 0o100 else content
    return tree


def git(root, *arguments, stdin=None):
    command = ["git", "-C", root, *arguments]
    return subprocess.run(command, input=stdin, env=GIT_ENV, capture_output=True, check=True).stdout


def git_diff(repo, before, after, *options):
    lay_out(repo, before)
    git(repo, "init", "-q", "--template=")
    git(repo, "add", "-A")
    old = git(repo, "write-tree").strip().decode()
    lay_out(repo, after)
    git(repo, "read-tree", "--empty")
    git(repo, "add", "-A")
    return git(repo, "diff", "--cached", *options, old)


def apply(root, change):
    with surefoot.Workspace(root) as workspace:
        return workspace.apply(change)


def applied(root, tree, change):
    receipt = apply(lay_out(root, tree), change)
    assert receipt.standing == "alive", receipt.reason
    return tree_of(root)


def refusal(root, tree, change, code):
    """The message of a refusal that has this code and changed nothing."""
    receipt = apply(lay_out(root, tree), change)
    assert receipt.standing == "refused", tree_of(root)
    assert receipt.metadata["code"] == code, receipt.reason
    assert tree_of(root) == tree
    return receipt.reason
