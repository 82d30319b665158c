"""Writes to the user's data folder."""

import os

from surefoot.journal.disk import flush, flush_path, write_all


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
