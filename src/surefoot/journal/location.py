"""Finds a workspace's root and its state folder. Creates nothing."""

import os

from surefoot.core.errors import Refused

_OWN_FOLDER = ".surefoot"


def real_folder(path: str) -> str:
    real = os.path.realpath(path)
    if not os.path.isdir(real):
        raise Refused("no-workspace", f"{path} is not a folder.", path)
    return real


def find_root(start: str) -> str:
    """The nearest folder upward, short of home, that has state or is git's top level."""
    home, folder = os.path.realpath(os.path.expanduser("~")), start
    while folder != home:
        if os.path.isdir(os.path.join(folder, _OWN_FOLDER)) or _git_folder(folder):
            return folder
        if folder == "/":
            break
        folder = os.path.dirname(folder)
    return start


def find_state(root: str) -> str:
    own = os.path.join(root, _OWN_FOLDER)
    if chosen := os.environ.get("SUREFOOT_STATE"):
        state = os.path.realpath(chosen)
    elif not os.path.isdir(own) and (git := _git_folder(root)):
        state = os.path.realpath(os.path.join(git, "surefoot"))
    else:
        state = os.path.realpath(own)
    if f"{root}/".startswith(f"{state.rstrip('/')}/"):
        message = f"The state folder {state} contains the workspace. Give it a folder of its own."
        raise Refused("bad-state-folder", message, state)
    return state


def _git_folder(folder: str) -> str | None:
    git = os.path.join(folder, ".git")
    if os.path.isfile(git):  # a linked worktree or a submodule
        with open(git, "rb") as file:
            pointer = os.fsdecode(file.readline(8192).rstrip(b"\r\n"))
        git = os.path.join(folder, pointer.removeprefix("gitdir: "))
    return git if os.path.isfile(os.path.join(git, "HEAD")) else None
