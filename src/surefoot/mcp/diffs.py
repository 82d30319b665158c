"""Diffs as a model gets them: fenced, and for an edit in the reference server's layout."""

import re
from io import BytesIO

from surefoot.files.diffing import _Gap, _gaps, _marked

_CONTEXT = 4


def fenced(diff: bytes) -> str:
    text = diff.decode(errors="replace")
    fence = "`" * max((len(run) + 1 for run in re.findall("```+", text)), default=3)
    return f"{fence}diff\n{text}{fence}\n\n"


def edit_diff(path: str, before: bytes, after: bytes) -> str:
    old, new = (BytesIO(each.replace(b"\r\n", b"\n")).readlines() for each in (before, after))
    groups: list[list[_Gap]] = []
    for gap in _gaps(old, new):
        if not groups or gap.old_start - groups[-1][-1].old_end > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(gap)
    header = f"Index: {path}\n{'=' * 67}\n--- {path}\toriginal\n+++ {path}\tmodified\n"
    return fenced(header.encode(errors="replace") + b"".join(_hunk(old, new, g) for g in groups))


def _hunk(old: list[bytes], new: list[bytes], gaps: list[_Gap]) -> bytes:
    first, last = gaps[0], gaps[-1]
    lead, trail = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
    at = first.old_start - lead
    ranges = _range(at, last.old_end + trail), _range(first.new_start - lead, last.new_end + trail)
    parts = [b"@@ -%s +%s @@\n" % ranges]
    for gap in gaps:
        parts += [
            _marked(b" ", old[at : gap.old_start]),
            _marked(b"-", old[gap.old_start : gap.old_end]),
            _marked(b"+", new[gap.new_start : gap.new_end]),
        ]
        at = gap.old_end
    return b"".join(parts) + _marked(b" ", old[at : at + trail])


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)
