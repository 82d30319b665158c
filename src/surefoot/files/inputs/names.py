"""Which file a diff's header lines mean. Each function raises ValueError if that is unclear."""

import os
from collections.abc import Iterable

from surefoot.files.inputs.quoting import unquote

NO_FILE = b"/dev/null"
_TITLE_BYTES = 40_000  # room for two of the longest paths, with every byte escaped


def name_and_stamp(text: bytes) -> tuple[bytes, bytes]:
    """Split what follows `--- `, `+++ ` or `rename from `."""
    if text.startswith(b'"'):
        name, rest = unquote(text)
        return name, rest.strip()
    name, _, stamp = text.partition(b"\t")
    return name, stamp


def check_no_stray_space(text: bytes) -> None:
    """Git and diff put quotes or a tab after a name that really ends in a space."""
    if text.endswith(b" ") and b"\t" not in text:
        raise ValueError("its file name ends in a space, as if a copy had padded the lines")


def git_name(text: bytes) -> bytes:
    """The one file that the rest of a `diff --git` line names twice."""
    if len(text) > _TITLE_BYTES:
        raise ValueError("its file names are too long")
    splits: Iterable[tuple[bytes, bytes]]
    if text.startswith(b'"'):
        left, rest = unquote(text)
        splits = [(left, name_and_stamp(rest[1:])[0])]
    else:
        middle = len(text) // 2
        if text.startswith(b"a/") and text[middle:] == b" b/" + text[2:middle]:
            return text[2:middle]
        # Names may hold spaces, so try each space as the divider.
        spaces = [at for at, byte in enumerate(text[:10_000]) if byte == ord(" ")]
        splits = ((text[:at], text[at + 1 :]) for at in spaces)
    for left, right in splits:
        if left == right:  # --no-prefix
            return left
        name = left.partition(b"/")[2]
        if name and name == right.partition(b"/")[2]:
            return name
    check_no_stray_space(text)
    raise ValueError('it names two different files, but has no "rename from" and "rename to"')


def plain_names(old: bytes, new: bytes) -> tuple[str, str | None]:
    """The file that a `---` and `+++` pair means, and a second candidate if it names two."""
    if old == NO_FILE and new == NO_FILE:
        raise ValueError("both names are /dev/null")
    if old == NO_FILE or new == NO_FILE:
        name = new.removeprefix(b"b/") if old == NO_FILE else old.removeprefix(b"a/")
        return os.fsdecode(name), None
    if old == new:
        return os.fsdecode(old), None
    prefixed = old.startswith(b"a/") and new.startswith(b"b/")
    if prefixed:
        old, new = old[2:], new[2:]
    elif shared := _shared_tail(old, new):  # the same file in two trees
        return os.fsdecode(shared), None
    shorter, longer = sorted((old, new), key=len)
    if longer == shorter or longer.startswith((shorter + b".", shorter + b"~")):  # f and f.orig
        return os.fsdecode(shorter), None
    if prefixed:
        raise ValueError('it names two different files; a rename needs a "diff --git" header')
    return os.fsdecode(old), os.fsdecode(new)


def _shared_tail(old: bytes, new: bytes) -> bytes:
    left, right = old.split(b"/"), new.split(b"/")
    shared = []
    while left and right and left[-1] == right.pop():
        shared.append(left.pop())
    return b"/".join(reversed(shared))


def is_epoch(stamp: bytes) -> bool:
    """`diff -N` dates a missing file 1970-01-01 00:00 UTC, in the local time zone."""
    if not stamp.startswith((b"1970-01-01 ", b"1969-12-31 ")):
        return stamp.startswith(b"Thu Jan  1 00:00:00 1970")
    day, clock, zone = [*stamp.split(), b"+0000", b""][:3]
    hours, minutes, seconds = clock.split(b":")
    local = int(hours) * 60 + int(minutes) - (24 * 60 if day.startswith(b"1969") else 0)
    digits = zone[1:].replace(b":", b"")
    offset = int(digits[:2]) * 60 + int(digits[2:])
    return float(seconds) == 0 and local == (-offset if zone.startswith(b"-") else offset)
