"""One file's change as a git diff, for people to read and for `git apply` to accept."""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import NamedTuple

from surefoot.files.inputs.quoting import quote
from surefoot.files.versions import Version

_CONTEXT = 3
# Line comparisons that one file may spend in difflib, which is quadratic at best. Past it the
# diff is still correct, only longer than it need be.
_EFFORT = 2_000_000
_EFFORT_PER_GAP = 60_000
_SpellRange = Callable[[int, int], bytes]  # half-open, for a hunk's header


class _Gap(NamedTuple):
    """Old lines that give way to new lines, as two half-open ranges."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def render(
    path: str, before: Version | None, after: Version | None, old: bytes | None, new: bytes | None
) -> bytes:
    """Empty if nothing differs. Content is None when it is missing or too large to load."""
    # Folders have no form in a diff: they come and go with their files.
    before = None if before and before.kind == "folder" else before
    after = None if after and after.kind == "folder" else after
    if before and after and before.kind != after.kind:
        return render(path, before, None, old, None) + render(path, None, after, None, new)
    name = os.fsencode(path)
    left, right = quote(b"a/" + name), quote(b"b/" + name)
    body = _mode_lines(before, after)
    if (before and before.sha256) != (after and after.sha256):
        body += _content_lines(
            left if before else b"/dev/null",
            right if after else b"/dev/null",
            old if before else b"",
            new if after else b"",
        )
    return b"diff --git %s %s\n%s" % (left, right, body) if body else b""


def render_hidden(path: str) -> bytes:
    left, right = (quote(side + os.fsencode(path)) for side in (b"a/", b"b/"))
    return b"diff --git %s %s\nIts content is not shown: it is ignored, or may be secret\n" % (
        left,
        right,
    )


def _mode_lines(before: Version | None, after: Version | None) -> bytes:
    if before is None:
        return b"new file mode %o\n" % _git_mode(after) if after else b""
    if after is None:
        return b"deleted file mode %o\n" % _git_mode(before)
    modes = _git_mode(before), _git_mode(after)
    if modes[0] == modes[1] and before.kind == "file":
        # Git records only the owner's x bit, but a reader should see 0644 become 0600.
        modes = 0o100000 | before.mode, 0o100000 | after.mode
    return b"old mode %o\nnew mode %o\n" % modes if modes[0] != modes[1] else b""


def _git_mode(version: Version) -> int:
    if version.kind == "link":
        return 0o120000
    return 0o100755 if version.mode & 0o100 else 0o100644


def _content_lines(left: bytes, right: bytes, old: bytes | None, new: bytes | None) -> bytes:
    if old is None or new is None or b"\0" in old or b"\0" in new:
        return b"Binary files %s and %s differ\n" % (left, right)
    if old == new:
        return b""
    # The tab tells `patch` where a name with spaces ends.
    left, right = (name + b"\t" if b" " in name else name for name in (left, right))
    return b"--- %s\n+++ %s\n%s" % (left, right, hunks(old, new, _CONTEXT, _git_range))


def hunks(before: bytes, after: bytes, context: int, spell_range: _SpellRange) -> bytes:
    """The body of a unified diff."""
    old, new = BytesIO(before).readlines(), BytesIO(after).readlines()
    groups = _grouped(_gaps(old, new), context)
    return b"".join(_hunk(old, new, gaps, context, spell_range) for gaps in groups)


def full_range(start: int, end: int) -> bytes:
    """An empty range is named by the line before it."""
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _git_range(start: int, end: int) -> bytes:
    return b"%d" % end if end - start == 1 else full_range(start, end)


def _gaps(old: list[bytes], new: list[bytes]) -> Iterator[_Gap]:
    effort = _EFFORT
    whole = _trimmed(old, new, _Gap(0, len(old), 0, len(new)))
    for wide in _between_unique_lines(old, new, whole):
        gap = _trimmed(old, new, wide)
        cost = (gap.old_end - gap.old_start) * (gap.new_end - gap.new_start)
        if 1 < cost <= min(effort, _EFFORT_PER_GAP):
            effort -= cost
            yield from _refined(old, new, gap)
        elif gap.old_start < gap.old_end or gap.new_start < gap.new_end:
            yield gap


def _trimmed(old: list[bytes], new: list[bytes], gap: _Gap) -> _Gap:
    old_start, old_end, new_start, new_end = gap
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    return _Gap(old_start, old_end, new_start, new_end)


def _between_unique_lines(old: list[bytes], new: list[bytes], gap: _Gap) -> Iterator[_Gap]:
    """Split a gap at the lines that occur once on each side, as patience diff does."""
    old_start, old_end, new_start, new_end = gap
    in_old, in_new = Counter(old[old_start:old_end]), Counter(new[new_start:new_end])
    places = {new[at]: at for at in range(new_start, new_end) if in_new[new[at]] == 1}
    pairs = [
        (at, places[old[at]])
        for at in range(old_start, old_end)
        if in_old[old[at]] == 1 and old[at] in places
    ]
    for old_at, new_at in _longest_rising(pairs):
        if old_start < old_at or new_start < new_at:
            yield _Gap(old_start, old_at, new_start, new_at)
        old_start, new_start = old_at + 1, new_at + 1
    yield _Gap(old_start, old_end, new_start, new_end)


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest subsequence whose second members rise."""
    lowest_ends: list[int] = []
    lengths = []
    for _, value in pairs:
        length = bisect_left(lowest_ends, value)
        lowest_ends[length : length + 1] = [value]
        lengths.append(length)
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(lowest_ends) - len(chosen) - 1:
            chosen.append(pair)
    return chosen[::-1]


def _refined(old: list[bytes], new: list[bytes], gap: _Gap) -> Iterator[_Gap]:
    from difflib import SequenceMatcher

    old_at, new_at = gap.old_start, gap.new_start
    matcher = SequenceMatcher(None, old[old_at : gap.old_end], new[new_at : gap.new_end])
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            yield _Gap(old_at + old_start, old_at + old_end, new_at + new_start, new_at + new_end)


def _grouped(gaps: Iterator[_Gap], context: int) -> Iterator[list[_Gap]]:
    group: list[_Gap] = []
    for gap in gaps:
        if group and gap.old_start - group[-1].old_end > 2 * context:
            yield group
            group = []
        group.append(gap)
    if group:
        yield group


def _hunk(
    old: list[bytes], new: list[bytes], gaps: list[_Gap], context: int, spell_range: _SpellRange
) -> bytes:
    first, last = gaps[0], gaps[-1]
    lead, trail = min(context, first.old_start), min(context, len(old) - last.old_end)
    at = first.old_start - lead
    old_range = spell_range(at, last.old_end + trail)
    new_range = spell_range(first.new_start - lead, last.new_end + trail)
    parts = [b"@@ -%s +%s @@\n" % (old_range, new_range)]
    for gap in gaps:
        parts.append(_marked(b" ", old[at : gap.old_start]))
        parts.append(_marked(b"-", old[gap.old_start : gap.old_end]))
        parts.append(_marked(b"+", new[gap.new_start : gap.new_end]))
        at = gap.old_end
    parts.append(_marked(b" ", old[at : at + trail]))
    return b"".join(parts)


def _marked(sign: bytes, lines: list[bytes]) -> bytes:
    if not lines:
        return b""
    note = b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n"
    return sign + sign.join(lines) + note
