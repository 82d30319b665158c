"""Writes to the user's data folder."""

import os

from surefoot.journal.disk import flush, flush_path, replacing, write_all


def make_folder(folder: str) -> None:
    """Private and durable."""
    if not os.path.isdir(folder):
        make_folder(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)
        flush_path(os.path.dirname(folder))


def save(path: str, content: bytes) -> None:
    """Private, durable, and whole or not at all."""
    make_folder(os.path.dirname(path))
    with replacing(path) as fd:
        write_all(fd, content, 0)
        flush(fd)
