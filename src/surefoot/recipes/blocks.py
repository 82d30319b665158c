"""Marked blocks in files that a recipe does not own. No I/O."""

import os
import re
from typing import NamedTuple

from surefoot.core.errors import Refused
from surefoot.files.inputs.editing import check_text_fits, encoded
from surefoot.recipes.manifest import NAME, NAME_RULE
from surefoot.recipes.sources import mark_of

_BOM = b"\xef\xbb\xbf"


class Block:
    """Lines that a recipe keeps between two markers, in a file that is otherwise yours.

    `comment` is a marker's line, with `{}` for its words. A new block goes below the one line that
    contains `after`, or else at the end.
    """

    __slots__ = ("after", "comment", "name", "path", "text")

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str,
        text: str,
        *,
        comment: str = "# {}",
        after: str | None = None,
    ) -> None:
        if not NAME.fullmatch(name):
            raise ValueError(f"a block's name is {NAME_RULE}, not {name!r}")
        if not re.fullmatch(r"[^\r\n]*\{\}[^\r\n]*", comment):
            raise ValueError('comment must be one line that holds {}, such as "<!-- {} -->"')
        if re.search(r"(BEGIN|END) surefoot \[", text) or after == "":
            raise ValueError("a block cannot hold a marker, and `after` cannot be empty")
        self.path = os.fspath(path)
        self.name = name
        self.text = text
        self.comment = comment
        self.after = after


class Span(NamedTuple):
    """Offsets: the first marker's line, the text, the second marker's line, and what follows."""

    start: int
    text_start: int
    text_end: int
    end: int


def text_of(block: Block) -> bytes:
    text = encoded(block.text, None, block.path).replace(b"\r\n", b"\n")
    return text if text.endswith(b"\n") or not text else text + b"\n"


def find(data: bytes, recipe: str, name: str, path: str) -> Span | None:
    if b"\0" in data:
        raise Refused("encoding", f"{path} is binary or UTF-16, so it cannot hold a block.", path)
    first, second = (_words(word, recipe, name).encode() for word in ("BEGIN", "END"))
    counts = data.count(first), data.count(second)
    if counts == (0, 0):
        return None
    if counts == (1, 1):
        span = Span(*_line_at(data, data.index(first)), *_line_at(data, data.index(second)))
        if span.text_start <= span.text_end:
            return span
    message = f"{path} must have `{first.decode()}` once, and `{second.decode()}` once below it."
    raise Refused("bad-block", f"{message} Mend the markers.", path)


def mark_in(data: bytes, span: Span) -> str:
    return mark_of(data[span.text_start : span.text_end].replace(b"\r\n", b"\n"))


def with_block(data: bytes, recipe: str, block: Block, path: str) -> bytes:
    ending = b"\r\n" if data.partition(b"\n")[0].endswith(b"\r") else b"\n"
    text = text_of(block).replace(b"\n", ending)
    first, second = (
        encoded(block.comment.replace("{}", _words(word, recipe, block.name), 1), None, path)
        for word in ("BEGIN", "END")
    )
    check_text_fits(data, [text, first], path)
    if span := find(data, recipe, block.name, path):
        return data[: span.text_start] + text + data[span.text_end :]
    at = _place_for(data, block, path)
    above = data[:at] if data[:at] in (b"", _BOM) or data[at - 1] == 10 else data[:at] + ending
    return above + first + ending + text + second + ending + data[at:]


def without_block(data: bytes, span: Span) -> bytes:
    return data[: span.start] + data[span.end :]


def _words(word: str, recipe: str, name: str) -> str:
    return f"{word} surefoot [{recipe}/{name}]"


def _line_at(data: bytes, at: int) -> tuple[int, int]:
    start = data.rfind(b"\n", 0, at) + 1 or len(_BOM) * data.startswith(_BOM)
    return start, data.find(b"\n", at) + 1 or len(data)


def _place_for(data: bytes, block: Block, path: str) -> int:
    if block.after is None:
        return len(data)
    anchor = encoded(block.after.rstrip("\r\n"), None, path)
    if (count := data.count(anchor)) != 1:
        message = f"{path} has {block.after!r} {count} times. Give `after` a text that occurs once."
        raise Refused("several-matches" if count else "no-match", message, path)
    at = _line_at(data, data.index(anchor) + len(anchor))[1]
    if data.count(b"BEGIN surefoot [", 0, at) > data.count(b"END surefoot [", 0, at):
        raise Refused("bad-block", f"{block.after!r} is inside another block of {path}.", path)
    return at
