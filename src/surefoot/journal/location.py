"""Finds a workspace's root and its state folder. Creates nothing."""

import os
import sys
from hashlib import sha256

from surefoot.core.errors import Refused

_OWN_FOLDER = ".surefoot"


def home() -> str:
    """The user's data folder, which no workspace can reach."""
    if chosen := os.environ.get("SUREFOOT_HOME"):
        return os.path.abspath(chosen)
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.path.join(os.environ.get("XDG_DATA_HOME") or os.path.expanduser(usual), "surefoot")


def registered_state(root: str) -> str:
    """Where `hooks install` puts this root's state. It is registered if that exists."""
    return f"{home()}/workspaces/{sha256(os.fsencode(root)).hexdigest()[:32]}"


def registered_root(path: str) -> str | None:
    """The nearest from a real path upward. It need not exist any more."""
    while not os.path.isdir(registered_state(path)):
        if path == "/":
            return None
        path = os.path.dirname(path)
    return path


def own_git_state(root: str) -> str | None:
    git = git_folder(root)
    return git and os.path.join(os.path.realpath(git), "surefoot")


def real_folder(path: str) -> str:
    real = os.path.realpath(path)
    if not os.path.isdir(real):
        raise Refused("no-workspace", f"{path} is not a folder.", path)
    return real


def find_root(start: str) -> str:
    """The nearest folder upward, short of home, that has state or is git's top level."""
    users_own, folder = os.path.realpath(os.path.expanduser("~")), start
    while folder != users_own:
        states = (os.path.join(folder, _OWN_FOLDER), registered_state(folder))
        if any(map(os.path.isdir, states)) or git_folder(folder):
            return folder
        if folder == "/":
            break
        folder = os.path.dirname(folder)
    return start


def find_state(root: str) -> str:
    own = os.path.join(root, _OWN_FOLDER)
    if chosen := os.environ.get("SUREFOOT_STATE"):
        state = os.path.realpath(chosen)
    elif os.path.isdir(registered := registered_state(root)):
        state = os.path.realpath(registered)
    elif not os.path.isdir(own) and (git := git_folder(root)):
        state = os.path.realpath(os.path.join(git, "surefoot"))
    else:
        state = os.path.realpath(own)
    if f"{root}/".startswith(f"{state.rstrip('/')}/"):
        message = f"The state folder {state} contains the workspace. Give it a folder of its own."
        raise Refused("bad-state-folder", message, state)
    return state


def git_folder(folder: str) -> str | None:
    git = os.path.join(folder, ".git")
    if os.path.isfile(git):  # a linked worktree or a submodule
        with open(git, "rb") as file:
            pointer = os.fsdecode(file.readline(8192).rstrip(b"\r\n"))
        git = os.path.join(folder, pointer.removeprefix("gitdir: "))
    return git if os.path.isfile(os.path.join(git, "HEAD")) else None
