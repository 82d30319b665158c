"""Apply one file's hunks to its bytes.

A patch that was typed rather than generated shows no byte order mark, CRLF or missing final
newline. Where the hunks are silent about one of these, the file keeps its own.
"""

from surefoot.core.errors import Refused
from surefoot.files.inputs.hunks import context_around
from surefoot.files.inputs.lines import BOM, ending_near, line_number, skip_lines, truncated
from surefoot.files.inputs.placing import Placer
from surefoot.files.inputs.steps import Hunk

_USUAL_CONTEXT = 3

Placed = list[tuple[int, Hunk]]


def apply_hunks(
    data: bytes, hunks: list[Hunk], path: str, *, typed: bool = False, appends: bool = False
) -> bytes:
    """`typed` says that the hunks' own line endings carry no meaning."""
    if len(hunks) == 1 and not typed and (result := _apply_as_stated(data, hunks[0])):
        return result
    if data.startswith(BOM) and not any(hunk.old.startswith(BOM) for hunk in hunks):
        return BOM + _apply_to_lines(data[len(BOM) :], hunks, path, typed, appends)
    return _apply_to_lines(data, hunks, path, typed, appends)


def _apply_as_stated(data: bytes, hunk: Hunk) -> bytes | None:
    """A short cut for the usual file: one whole hunk, byte for byte where it says it is."""
    start = data.find(hunk.old)
    if start <= 0 or hunk.at_end or hunk.shortfall or data[start - 1] != ord("\n"):
        return None
    if hunk.line != data.count(b"\n", 0, start) or hunk.old in hunk.new:
        return None
    return data.replace(hunk.old, hunk.new, 1)


def _apply_to_lines(data: bytes, hunks: list[Hunk], path: str, typed: bool, appends: bool) -> bytes:
    if not data or data.endswith(b"\n") or any(b"\n\\" in hunk.body for hunk in hunks):
        return _apply(data, hunks, path, typed, appends)
    # Lend the last line an ending, and take it back afterwards.
    if data.endswith(b"\r"):
        return _apply(data + b"\n", hunks, path, typed, appends).removesuffix(b"\n")
    result = _apply(data + ending_near(data, len(data)), hunks, path, typed, appends)
    return result[:-2] if result.endswith(b"\r\n") else result.removesuffix(b"\n")


def _apply(data: bytes, hunks: list[Hunk], path: str, typed: bool, appends: bool) -> bytes:
    folded = b"\r" in data and not any(b"\r\n" in hunk.body for hunk in hunks)
    text = data.replace(b"\r\n", b"\n") if folded else data
    placer = Placer(text, path, appends)
    placed = [(placer.place(hunk), hunk) for hunk in hunks]
    if hunks and hunks[-1].shortfall:
        _check_complete(text, *placed[-1], hunks[-1].shortfall, path)
    if len(placed) > 1:
        placed.sort(key=lambda pair: pair[0])
    parts, done = [], 0
    for start, hunk in placed:
        if start < done:
            message = f"{path}: two hunks overlap at line {line_number(text, start)}. Merge them."
            raise Refused("bad-input", message, path)
        if len(hunk.new) > len(hunk.old) > 0 and not appends:
            _check_not_applied(text, start, hunk, path)
        parts += [text[done:start], hunk.new]
        done = start + len(hunk.old)
    if len(text) != len(data):
        return _splice_keeping_endings(data, text, placed, typed)
    parts.append(text[done:])
    return b"".join(parts)


def _check_not_applied(text: bytes, start: int, hunk: Hunk, path: str) -> None:
    """Lines added at the very start or end have context on one side only, which still matches."""
    old, new = hunk.old, hunk.new
    appended = new.startswith(old) and text.startswith(new, start)
    prepended = new.endswith(old) and text.endswith(new, 0, start + len(old))
    if not appended and not prepended:
        return
    lead, trail = context_around(hunk.body)
    # At the edge itself, the hunk is just what a diff of this file would be.
    at_end = start + len(old) == len(text)
    if (appended and not trail and not at_end) or (prepended and not lead and start):
        message = (
            f"{path} already has the lines that the hunk at line {line_number(text, start)} adds. "
            "To add them again, include the unchanged lines on both sides."
        )
        raise Refused("no-match", message, path)


def _check_complete(
    text: bytes, start: int, hunk: Hunk, shortfall: tuple[int, int], path: str
) -> None:
    """Accept a last hunk that is shorter than stated only if no cut could have left it so."""
    old, new = shortfall
    end = start + len(hunk.old)
    lead, trail = context_around(hunk.body)
    width = lead if start else max(lead, _USUAL_CONTEXT)
    stated_end = skip_lines(text, end, old)
    if stated_end < 0 and (text.endswith(b"\n") or skip_lines(text, end, old - 1) < 0):
        return  # the file does not have the lines that the header counts
    if trail >= width > min(old, new) and 0 <= stated_end < len(text):
        return  # what is missing has no room for a change and its context
    if old == new and trail + old == width and text[end:stated_end] == b"\n" * old:
        return  # only blank context was stripped from the end
    raise truncated(
        f"its last hunk, for {path}, lacks {old} old and {new} new lines that its header counts. "
        "Send all of it or, if it is complete, correct the counts.",
        path,
    )


def _splice_keeping_endings(data: bytes, text: bytes, placed: Placed, typed: bool) -> bytes:
    """`placed` refers to `text`, which is `data` with CRLF folded. Line numbers are shared."""
    parts = []
    done = text_done = 0
    for text_start, hunk in placed:
        start = skip_lines(data, done, text.count(b"\n", text_done, text_start))
        whole = hunk.old.endswith(b"\n") or not hunk.old
        end = skip_lines(data, start, hunk.old.count(b"\n")) if whole else len(data)
        found = data[start:end]
        exact = found == hunk.old and not (typed and b"\n" not in found)
        new = hunk.new if exact else _with_endings(hunk, found, ending_near(data, start))
        parts += [data[done:start], new]
        done, text_done = end, text_start + len(hunk.old)
    return b"".join([*parts, data[done:]])


def _with_endings(hunk: Hunk, found: bytes, ending: bytes) -> bytes:
    """Context keeps its ending. An added line takes that of the line it replaces or follows."""
    endings = (b"\r\n" if line.endswith(b"\r") else b"\n" for line in found.split(b"\n")[:-1])
    replaced: list[bytes] = []
    used = 0
    parts = []
    for line in hunk.body.split(b"\n")[:-1]:
        if line.startswith(b"-"):
            replaced.append(next(endings, ending))
        elif line.startswith(b"+"):
            if used < len(replaced):
                ending, used = replaced[used], used + 1
            parts += [line[1:], ending]
        elif not line.startswith(b"\\"):
            ending, used = next(endings, ending), len(replaced)
            parts += [line[1:], ending]
    return b"".join(parts if hunk.new.endswith(b"\n") else parts[:-1])
