"""`*** Begin Patch` envelopes, the format of OpenAI's apply_patch tool."""

import os

from surefoot.core.errors import Refused
from surefoot.files.changes import Create, Delete, Move
from surefoot.files.inputs.hunks import body_end, build_hunk, without_blank_tail
from surefoot.files.inputs.lines import line_at, malformed, shown, truncated
from surefoot.files.inputs.steps import Hunk, Step, Update, check_count

_BEGIN, _END = b"*** Begin Patch", b"*** End Patch"
_ADD, _DELETE, _UPDATE = b"*** Add File:", b"*** Delete File:", b"*** Update File:"
_MOVE, _END_OF_FILE = b"*** Move to:", b"*** End of File"
_NOT_PROSE = (_ADD, _DELETE, _UPDATE, _MOVE, b"diff --git ", b"+++ ", b"@@")


def parse_envelopes(data: bytes) -> list[Step]:
    reader = _Reader(data)
    while reader.at < len(data):
        if reader.sees(*_NOT_PROSE):
            raise reader.refusal("is outside *** Begin Patch and *** End Patch. Move it inside.")
        if reader.take().rstrip() == _BEGIN:
            reader.read_envelope()
    return reader.steps


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0
        self.steps: list[Step] = []

    def sees(self, *openings: bytes) -> bool:
        return self.data.startswith(openings, self.at)

    def take(self) -> bytes:
        line, self.at = line_at(self.data, self.at)
        return line

    def refusal(self, problem: str, path: str | None = None) -> Refused:
        line = line_at(self.data, self.at)[0]
        return malformed(self.data, self.at, f"{shown(line)} {problem}", path)

    def read_envelope(self) -> None:
        if self.data.find(b"\n" + _END, self.at - 1) < 0:
            raise truncated("it has no *** End Patch line. Send all of it.")
        while not self.sees(_END):
            if self.sees(_ADD):
                self._read_add(self._take_path(_ADD))
            elif self.sees(_DELETE):
                self.steps.append(Delete(self._take_path(_DELETE)))
            elif self.sees(_UPDATE):
                self._read_update(self._take_path(_UPDATE))
            elif self.sees(b"\n"):
                self.at += 1
            else:
                raise self.refusal(
                    "does not belong here. Start a section with *** Add File:, *** Update File: "
                    "or *** Delete File:, and each line of a hunk with a space, - or +."
                )
            check_count(len(self.steps))

    def _take_path(self, opening: bytes) -> str:
        path = line_at(self.data, self.at)[0][len(opening) :].strip()
        if not path:
            raise self.refusal("names no file. Put the path after the colon.")
        self.take()
        return os.fsdecode(path)

    def _take_hunk(self, path: str) -> Hunk:
        start, self.at = self.at, body_end(self.data, self.at, len(self.data))
        try:
            return build_hunk(without_blank_tail(self.data[start : self.at]))
        except ValueError as error:
            raise malformed(self.data, start, f"{error}. Correct the hunk.", path) from None

    def _read_add(self, path: str) -> None:
        start = self.at
        hunk = self._take_hunk(path)
        if hunk.old.strip(b"\n") or b"\n-" in b"\n" + hunk.body:
            raise malformed(self.data, start, "start each line of a new file with +.", path)
        self.steps.append(Create(path, hunk.new))

    def _read_update(self, path: str) -> None:
        destination = self._take_path(_MOVE) if self.sees(_MOVE) else path
        hunks = []
        while self.sees(b"@@", b" ", b"-", b"+", b"\n"):
            anchors = self._take_anchors()
            hunk = self._take_hunk(path)
            hunk.anchors = anchors
            if self.sees(_END_OF_FILE):
                hunk.at_end = True
                self.take()
            if hunk.body:
                hunks.append(hunk)
        if hunks:
            self.steps.append(Update(path, hunks))
        if destination != path:
            self.steps.append(Move(path, destination))
        elif not hunks:
            raise self.refusal("follows an update with no hunk. Add one, starting with @@.", path)

    def _take_anchors(self) -> tuple[bytes, ...]:
        anchors = []
        while self.sees(b"@@"):
            text = self.take()[2:].strip()
            # A unified diff's ranges, written out of habit, name no line of the file.
            ranges, closed, _ = text.partition(b"@@")
            if text and not (closed and not ranges.strip(b" -+,.0123456789")):
                anchors.append(text.removesuffix(b" @@"))
        return tuple(anchors)
