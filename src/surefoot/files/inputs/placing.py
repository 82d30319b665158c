"""Find the one place where each hunk fits."""

from collections.abc import Iterator
from itertools import islice

from surefoot.core.errors import Refused
from surefoot.files.inputs.lines import line_at, line_number, shown, skip_lines
from surefoot.files.inputs.steps import Hunk

_ANCHOR_PLACES = 200  # more occurrences than this identify nothing


class Placer:
    """Places one file's hunks in the order given, remembering where the last one ended."""

    def __init__(self, text: bytes, path: str, appends: bool) -> None:
        self.text = text
        self.path = path
        self.appends = appends  # whether lines with no context at all go at the end
        self.number = 0
        self.offset = 0
        self.line = 0  # how many lines precede `offset`
        self.drift = 0  # how far the last hunk was from its stated line

    def place(self, hunk: Hunk) -> int:
        self.number += 1
        line = hunk.line
        start = -1 if line is None else self._fit_at_line(hunk, line)
        if line is None or start < 0:
            start = self._search(hunk)
            line = self._line_of(start)
        elif self.drift:
            self._check_stated_line_despite_drift(hunk, start, line)
        self.drift = 0 if hunk.line is None else line - hunk.line
        self.offset, self.line = start + len(hunk.old), line + hunk.old.count(b"\n")
        return start

    def _line_of(self, start: int) -> int:
        if start < self.offset:
            return self.text.count(b"\n", 0, start)
        return self.line + self.text.count(b"\n", self.offset, start)

    def _fit_at_line(self, hunk: Hunk, line: int) -> int:
        if line >= self.line:
            start = skip_lines(self.text, self.offset, line - self.line)
        else:
            start = skip_lines(self.text, 0, line) if line >= 0 else -1
        if start < 0 or not self.text.startswith(hunk.old, start):
            return -1
        return -1 if hunk.at_end and start + len(hunk.old) != len(self.text) else start

    def _check_stated_line_despite_drift(self, hunk: Hunk, start: int, line: int) -> None:
        """The file has shifted, so a match at the stated line may be chance."""
        shifted = self._fit_at_line(hunk, line + self.drift)
        if shifted >= 0:
            raise self._ambiguous(iter(sorted((start, shifted))))

    def _search(self, hunk: Hunk) -> int:
        if not hunk.old:
            return self._place_without_context(hunk)
        if hunk.anchors:
            return self._search_after_anchors(hunk)
        # Hunks come in order. Only one that fits nowhere further on may lie further back.
        for origin in (self.offset, 0):
            found = list(islice(self._matches(hunk, origin), 2))
            if len(found) == 1:
                return found[0]
            if found:
                raise self._ambiguous(self._matches(hunk, origin))
        raise self._absent(hunk)

    def _matches(self, hunk: Hunk, origin: int) -> Iterator[int]:
        text, old = self.text, hunk.old
        if hunk.at_end:
            origin = max(origin, len(text) - len(old))
        if origin == 0 and text.startswith(old):
            yield 0
        wanted, found = b"\n" + old, max(origin - 1, 0)
        while found := text.find(wanted, found) + 1:
            yield found

    def _place_without_context(self, hunk: Hunk) -> int:
        if not self.text or (self.appends and (hunk.at_end or not hunk.anchors)):
            return len(self.text)
        message = (
            f"{self.path}: hunk {self.number} only adds lines, and nothing says exactly where. "
            "Include the unchanged lines around them."
        )
        raise Refused("no-match", message, self.path)

    def _search_after_anchors(self, hunk: Hunk) -> int:
        outer = hunk.anchors[0]
        # A later hunk may name the same class or function again.
        heads = list(islice(self._anchor_lines(outer, self.offset), _ANCHOR_PLACES + 1))
        heads = heads or list(islice(self._anchor_lines(outer, 0), _ANCHOR_PLACES + 1))
        if len(heads) > _ANCHOR_PLACES:
            raise self._ambiguous(iter(heads))
        for inner in hunk.anchors[1:]:
            below = (next(self._anchor_lines(inner, head + 1), -1) for head in heads)
            heads = sorted({head for head in below if head >= 0})
        if not heads:
            names = " and then ".join(map(shown, hunk.anchors))
            message = (
                f"{self.path}: hunk {self.number} is to follow {names}, but the file has no such "
                "line. After @@, copy a whole line of the file, or write nothing."
            )
            raise Refused("no-match", message, self.path)
        found = sorted({start for head in heads for start in self._under(hunk, head)})
        if len(found) > 1:
            raise self._ambiguous(iter(found))
        if not found:
            raise self._absent(hunk, f" after line {line_number(self.text, heads[0])}")
        return found[0]

    def _anchor_lines(self, anchor: bytes, origin: int) -> Iterator[int]:
        while (found := self.text.find(anchor, origin)) >= 0:
            start = self.text.rfind(b"\n", 0, found) + 1
            line, after = line_at(self.text, start)
            if start >= origin and line.strip() == anchor:
                yield start
            origin = after

    def _under(self, hunk: Hunk, head: int) -> list[int]:
        """The first match after an anchor, and the second if the anchor's block holds both."""
        found = list(islice(self._matches(hunk, max(head, self.offset)), 2))
        if len(found) < 2:
            return found
        line, at = line_at(self.text, head)
        depth = len(line) - len(line.lstrip())
        while at <= found[1]:
            line, at = line_at(self.text, at)
            if line.strip() and len(line) - len(line.lstrip()) <= depth:
                return found[:1]
        return found

    def _ambiguous(self, offsets: Iterator[int]) -> Refused:
        from surefoot.files.inputs.explaining import several_matches

        advice = "Include more of the unchanged lines around the one that you mean."
        return several_matches(self.path, f"hunk {self.number}", self.text, offsets, advice)

    def _absent(self, hunk: Hunk, where: str = "") -> Refused:
        from surefoot.files.inputs.explaining import no_match

        where = " at the end of the file" if hunk.at_end else where
        return no_match(self.path, f"hunk {self.number}{where}", self.text, hunk.old, hunk.new)
