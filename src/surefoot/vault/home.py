"""The user's data folder, which no workspace can reach."""

import os
import sys

from surefoot.journal.disk import flush, flush_path, write_all


def home() -> str:
    if chosen := os.environ.get("SUREFOOT_HOME"):
        return os.path.abspath(chosen)
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    return os.path.join(os.environ.get("XDG_DATA_HOME") or os.path.expanduser(usual), "surefoot")


def make_folder(folder: str) -> None:
    """Private and durable."""
    if not os.path.isdir(folder):
        make_folder(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)
        flush_path(os.path.dirname(folder))


def save(path: str, content: bytes) -> None:
    """Private, durable, and whole or not at all."""
    folder, name = os.path.split(path)
    make_folder(folder)
    unfinished = f"{folder}/.{name}.{os.urandom(6).hex()}"
    fd = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(fd, content, 0)
        flush(fd)
        os.rename(unfinished, path)
    except BaseException:
        os.unlink(unfinished)
        raise
    finally:
        os.close(fd)
    flush_path(folder)
