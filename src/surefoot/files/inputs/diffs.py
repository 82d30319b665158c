"""Find the entries of a unified or git diff among whatever surrounds them."""

from surefoot.core import limits
from surefoot.files.inputs.diff_hunks import FENCES, HunkReader
from surefoot.files.inputs.headers import read_git_header, read_plain_header
from surefoot.files.inputs.lines import line_at, malformed, shown, truncated
from surefoot.files.inputs.steps import Diff, FilePatch, check_count

_COMBINED = "a merge's combined diff cannot be applied. Take the diff against one parent."
_NOT_A_FILE = "this change has no form in a plain diff. Make the patch with `git diff --binary`."
# Lines that stand for a change which the patch does not carry: how they start, what they hold.
_UNUSABLE = (
    (b"diff --cc ", b"", _COMBINED),
    (b"diff --combined ", b"", _COMBINED),
    (b"Binary files ", b" differ", "it has no data for this file. Use `git diff --binary`."),
    (b"Symbolic links ", b" differ", _NOT_A_FILE),
    (b"File ", b" while file ", _NOT_A_FILE),
    (b"Submodule ", b"..", "a submodule is not a file. Use `git diff --ignore-submodules`."),
    (b"@@", b"", "this hunk belongs to no file. Put --- and +++ lines before it."),
    (b"+++ ", b"", "this needs a --- line before it."),
    (b"*** Begin Patch", b"", "an envelope cannot follow a diff. Use one format."),
)


class DiffReader:
    """Reads `data[start:limit]`. Line numbers in refusals count from the start of `data`."""

    def __init__(self, data: bytes, start: int, limit: int, in_mail: bool = False) -> None:
        self.data = data
        self.at = start
        self.limit = limit
        self.in_mail = in_mail
        self.hunks = HunkReader(data, limit, in_mail)
        self.patches: list[FilePatch] = []
        self.fence: int | None = None  # how many entries came before the fence that is open
        self.signed = False
        # For the limits. A series of mails carries them from one reader to the next.
        self.entries = 0
        self.inflated = 0

    def read(self, retyped: bool) -> Diff:
        while self.at < self.limit and not self.signed:
            if self.data.startswith(b"diff --git ", self.at):
                self._read_entry(git=True)
            elif self._at_plain_header():
                self._read_entry(git=False)
            else:
                self._skip_line()
        if self.fence is not None and self.fence < len(self.patches):
            raise truncated("its ``` fence is never closed. Send all of it.")
        return Diff(self.patches, retyped)

    def _at_plain_header(self) -> bool:
        data = self.data
        return data.startswith(b"--- ", self.at) and data.startswith(
            b"+++ ", line_at(data, self.at)[1]
        )

    def _read_entry(self, git: bool) -> None:
        data, start = self.data, self.at
        try:
            patch, at = read_git_header(data, start) if git else read_plain_header(data, start)
        except ValueError as error:
            problem = f"cannot use the entry {shown(line_at(data, start)[0])}: {error}."
            raise malformed(data, start, f"{problem} Correct it or leave it out.") from None
        if git and data.startswith(b"GIT binary patch\n", at):
            self.at = self._read_binary(at, patch)
        else:
            self.at = self.hunks.read(at, patch)
        if not patch.hunks and data.startswith(b"GIT binary", self.at):
            raise truncated("it ends before its binary data. Send all of it.", patch.path)
        self.patches.append(patch)
        self.entries += 1
        check_count(self.entries)

    def _read_binary(self, at: int, patch: FilePatch) -> int:
        from surefoot.files.inputs.binary import read_binary

        at, size = read_binary(self.data, at, patch, limits.INPUT_BYTES - self.inflated)
        self.inflated += size
        return at

    def _skip_line(self) -> None:
        start = self.at
        line, self.at = line_at(self.data, start)
        for opening, inside, problem in _UNUSABLE:
            if line.startswith(opening) and inside in line:
                raise malformed(self.data, start, f"{shown(line)}: {problem}")
        if self.in_mail:
            self.signed = line == b"-- " and bool(self.patches)
        elif line.startswith(FENCES):
            self.fence = len(self.patches) if self.fence is None else None
        if self.at == len(self.data) and self._opens_an_entry(line):
            raise truncated("it ends in the header of a file. Send all of it.")

    def _opens_an_entry(self, line: bytes) -> bool:
        cut_short = not self.data.endswith(b"\n") and b"diff --git ".startswith(line)
        return cut_short or line.startswith((b"diff -", b"--- ", b"@", b"Index: "))
