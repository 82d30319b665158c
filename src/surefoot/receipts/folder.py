"""Reads the daily receipt files."""

import json
import os
from collections.abc import Iterator

from surefoot.core.events import Body

_SUFFIX = ".jsonl"


def day_file(folder: str, day: str) -> str:
    return f"{folder}/{day}{_SUFFIX}"


def day_files(folder: str) -> list[str]:
    """Oldest first."""
    return [f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.endswith(_SUFFIX)]


def mentions(folder: str, id_: str) -> bool:
    for path in day_files(folder):
        with open(path, "rb") as file:
            if any(id_.encode() in line for line in file):
                return True
    return False


def parse(line: bytes) -> Body | None:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def pieces_backward(path: str) -> Iterator[bytes]:
    """What follows the last line feed, which is empty unless torn, and then each whole line."""
    with open(path, "rb", buffering=0) as file:
        position, rest, step = file.seek(0, os.SEEK_END), b"", 8192
        while position:
            size = min(step, position)
            position, step = position - size, min(step * 4, 1 << 24)
            rest, *lines = (os.pread(file.fileno(), size, position) + rest).split(b"\n")
            yield from reversed(lines)
        yield rest
