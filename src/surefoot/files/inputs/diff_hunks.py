"""Decide where each hunk of a diff ends, when its header may be miscounted.

The lines themselves are trusted over the counts. The counts settle what the lines leave open: a
signature, the next file's header, and whether the input stopped early.
"""

import re

from surefoot.files.inputs.hunks import (
    body_end,
    build_hunk,
    context_around,
    count_lines,
    without_blank_tail,
)
from surefoot.files.inputs.lines import line_at, malformed, shown, truncated
from surefoot.files.inputs.steps import FilePatch

FENCES = (b"```", b"~~~")
_HEADER = re.compile(rb"@@ *-(\d{1,12})(?:,(\d{1,12}))? +\+\d{1,12}(?:,(\d{1,12}))? *@@")
_BOUNDARIES = (b"@@", b"diff ", b"--- ", b"Index: ", b"Only in ", b"Binary files ", *FENCES)

Counts = tuple[int, int]


class HunkReader:
    def __init__(self, data: bytes, limit: int, in_mail: bool) -> None:
        self.data = data
        self.limit = limit
        self.in_mail = in_mail
        self.miscounts = False  # whether this author's counts have been wrong before

    def read(self, at: int, patch: FilePatch) -> int:
        """Add the hunks that start at `at` to `patch`, and return where they end."""
        while self.data.startswith(b"@@", at, self.limit):
            at = self._read_one(at, patch)
        return at

    def _read_one(self, at: int, patch: FilePatch) -> int:
        data = self.data
        header = _HEADER.match(data, at)
        stated = (int(header[2] or 1), int(header[3] or 1)) if header else None
        start = data.find(b"\n", at, self.limit) + 1
        if not start or start == self.limit:
            raise truncated("it ends with a hunk's header. Send all of it.", patch.path)
        end = body_end(data, start, self.limit)
        body = data[start:end]
        if end == self.limit and not body.endswith(b"\n"):
            patch.open_ended = body[body.rfind(b"\n") + 1] == ord("+")
            body += b"\n"
        counts = count_lines(body)
        if counts != stated:
            body, end = self._trimmed(body, start, end, stated)
            counts = count_lines(body)
        if end < self.limit and not data.startswith(_BOUNDARIES, end):
            self._check_prose(start, body, end, stated, patch.path)
        try:
            if not body:
                raise ValueError("this hunk is empty")
            hunk = build_hunk(body)
        except ValueError as error:
            raise malformed(data, at, f"{error}. Correct the hunk.", patch.path) from None
        # A header with no old lines names the line before; any other names its own first line.
        if header and stated and bool(stated[0]) == bool(counts[0]):
            hunk.line = max(int(header[1]) - bool(stated[0]), 0)
        if counts != stated:
            if end == self.limit:
                hunk.shortfall = self._shortfall(body, counts, stated, patch.path)
            self.miscounts = True
        patch.hunks.append(hunk)
        return end

    def _trimmed(
        self, body: bytes, start: int, end: int, stated: Counts | None
    ) -> tuple[bytes, int]:
        """Take off what only looks like part of the hunk."""
        if self.data.startswith(b"@@", end):
            header = (b"\n" + body).rfind(b"\n--- ")
            last_two = body[header:].split(b"\n", 2)
            if header >= 0 and last_two[1].startswith(b"+++ ") and not last_two[2]:
                body, end = body[:header], start + header
        signature = body.rfind(b"\n-- \n") + 1
        if signature and self._is_signature(start + signature, body[:signature], stated):
            return body[:signature], start + signature
        if stated:
            # Blank lines at the end belong to the hunk as far as the counts reach.
            text_end = body.find(b"\n", len(body.rstrip())) + 1
            blanks = body[text_end:].splitlines(keepends=True)
            old, new = count_lines(body[:text_end])
            if 0 <= stated[0] - old == stated[1] - new <= len(blanks):
                return body[:text_end] + b"".join(blanks[: stated[0] - old]), end
        return without_blank_tail(body), end

    def _is_signature(self, at: int, before: bytes, stated: Counts | None) -> bool:
        version_follows = self.data[at + 4 : at + 5].isdigit()
        return version_follows or (self.in_mail and count_lines(before) == stated)

    def _check_prose(
        self, start: int, body: bytes, end: int, stated: Counts | None, path: str
    ) -> None:
        """A hunk ends at a line with no sign. Make sure that this is not a damaged hunk line."""
        data = self.data
        line = line_at(data, end)[0]
        counts = count_lines(body)
        set_apart = end > start + len(body)
        if line == b"-- " or (counts == stated and (set_apart or self.in_mail)):
            return
        ends_early = stated is not None and _falls_short(counts, stated)
        if ends_early or (counts != stated and not set_apart) or self._signs_follow(end):
            problem = (
                f"{shown(line)} interrupts a hunk. Start each of a hunk's lines with a space, "
                "- or +, and keep other text outside a ``` fence around the patch."
            )
            raise malformed(data, end, problem, path)

    def _signs_follow(self, at: int) -> bool:
        while at < self.limit and not self.data.startswith(_BOUNDARIES, at):
            if self.data.startswith((b"+", b"-"), at):
                return True
            at = line_at(self.data, at)[1]
        return False

    def _shortfall(
        self, body: bytes, counts: Counts, stated: Counts | None, path: str
    ) -> Counts | None:
        """For the input's last hunk: what may have been cut off, if its header is right."""
        lead, trail = context_around(body)
        if lead == body.count(b"\n") and (stated is None or _falls_short(counts, stated)):
            raise truncated("its last hunk changes nothing. Send all of it.", path)
        if stated is None or not _falls_short(counts, stated):
            return None
        if self.miscounts and trail >= max(lead, 1):
            return None
        return stated[0] - counts[0], stated[1] - counts[1]


def _falls_short(counts: Counts, stated: Counts) -> bool:
    return counts != stated and counts[0] <= stated[0] and counts[1] <= stated[1]
