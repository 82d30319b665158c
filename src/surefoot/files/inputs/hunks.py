"""The body of a hunk: lines that start with a space, a minus or a plus."""

import re

from surefoot.files.inputs.steps import Hunk

# An empty line is a blank context line that lost its space.
_BODY_END = re.compile(rb"\n[^-+ \\\n]")
# As integers, which are several times quicker to look for.
_BACKSLASH, _PLUS, _MINUS = b"\\+-"


def body_end(data: bytes, start: int, limit: int) -> int:
    """Where the lines from `start` on stop looking like a hunk's."""
    found = _BODY_END.search(data, start - 1, limit)
    return found.start() + 1 if found else limit


def build_hunk(body: bytes) -> Hunk:
    """`body` is whole lines. Raises ValueError for a misplaced "No newline" note."""
    lines = body.split(b"\n")
    if _BACKSLASH in body and (b"\n\\" in body or body[0] == _BACKSLASH):
        return Hunk(body, _side(lines, b"+"), _side(lines, b"-"), at_end=True)
    old = b"\n".join([line[1:] for line in lines if not line or line[0] != _PLUS])
    new = b"\n".join([line[1:] for line in lines if not line or line[0] != _MINUS])
    return Hunk(body, old, new, at_end=False)


def _side(lines: list[bytes], other_sign: bytes) -> bytes:
    kept: list[bytes] = []
    previous = b"\\"
    for line in lines[:-1]:
        sign = line[:1]
        if sign == b"\\":
            if previous == b"\\" or not line.startswith(b"\\ "):
                raise ValueError("a line that starts with a backslash has no sign before it")
            if previous != other_sign:
                kept[-1] = kept[-1][:-1]
        elif sign != other_sign:
            if kept and not kept[-1].endswith(b"\n"):
                raise ValueError('more lines follow "\\ No newline at end of file"')
            kept.append(line[1:] + b"\n")
        previous = sign
    return b"".join(kept)


def count_lines(body: bytes) -> tuple[int, int]:
    """How many old and new lines a body has."""
    both = body.count(b"\n") - (body.count(b"\n\\") if _BACKSLASH in body else 0)
    text = b"\n" + body
    return both - text.count(b"\n+"), both - text.count(b"\n-")


def context_around(body: bytes) -> tuple[int, int]:
    """How many context lines precede the first change, and follow the last."""
    signs = b"".join(line[:1] or b" " for line in body.split(b"\n")[:-1]).replace(b"\\", b"")
    return len(signs) - len(signs.lstrip()), len(signs) - len(signs.rstrip())


def without_blank_tail(body: bytes) -> bytes:
    """Empty lines at the end may be mere spacing. As context they would change nothing."""
    text = body.rstrip(b"\n")
    return text + b"\n" if text else b""
