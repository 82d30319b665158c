"""Tell which format an input has, and hand it to that format's parser."""

from surefoot.core import limits
from surefoot.core.errors import Refused
from surefoot.files.inputs.lines import BOM, line_at
from surefoot.files.inputs.steps import Step

BEGIN_PATCH = b"*** Begin Patch"
_DIFF_MARKS = (b"diff --git ", b"diff --cc ", b"diff --combined ", b"+++ ", b"Binary files ")
_NOT_PLAIN = "The patch has colour codes or bare CR line endings. Save it as plain text."


def parse(data: bytes) -> list[Step]:
    """The steps of a plan, a diff or an envelope. Raises Refused for anything else."""
    if len(data) > limits.INPUT_BYTES:
        limit = limits.size_text(limits.INPUT_BYTES)
        raise Refused("too-large", f"The input is larger than {limit}. Split it into several.")
    data = _without_byte_order_mark(data)
    if not data or data.isspace():
        raise Refused("bad-input", "The input is empty. Give a plan, a diff or an envelope.")
    steps = _parse_any(data)
    if not steps:
        raise Refused("bad-input", "The input holds no changes. Give at least one.")
    return steps


def _without_byte_order_mark(data: bytes) -> bytes:
    if not data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.removeprefix(BOM)
    try:
        return data.decode("utf-16").encode()  # what `>` writes in Windows PowerShell
    except UnicodeError as error:
        message = f"The input starts as UTF-16 but is not ({error}). Save it as UTF-8."
        raise Refused("bad-input", message) from None


def _parse_any(data: bytes) -> list[Step]:
    is_plan = data[:4096].lstrip().startswith(b"{")
    start = -1 if is_plan else _patch_start(data)
    if start < 0:
        if not is_plan and _patch_start(data.replace(b"\r", b"\n")) >= 0:
            raise Refused("bad-input", _NOT_PLAIN)
        from surefoot.files.inputs.plans import parse_plan

        return parse_plan(data)
    # A diff of a CRLF file has CRLF only in its hunks. In a header, an editor put it there.
    first_line = line_at(data, start)[0]
    if b"\r" in first_line[:-1] or b"\x1b[" in first_line:
        raise Refused("bad-input", _NOT_PLAIN)
    retyped = first_line.endswith(b"\r")
    if retyped:
        data = data.replace(b"\r\n", b"\n")
    if _is_mail(data):
        from surefoot.files.inputs.mail import parse_mails

        return parse_mails(data, retyped)
    if first_line.startswith(BEGIN_PATCH):
        from surefoot.files.inputs.envelopes import parse_envelopes

        return parse_envelopes(data)
    from surefoot.files.inputs.diffs import DiffReader

    return [DiffReader(data, 0, len(data)).read(retyped)]


def _patch_start(data: bytes) -> int:
    """Where the first line that belongs to a patch begins, or -1."""
    marks = (*_DIFF_MARKS, BEGIN_PATCH)
    if data.startswith(marks):
        return 0
    first = len(data)
    for mark in marks:
        found = data.find(b"\n" + mark, 0, first)
        first = first if found < 0 else found + 1
    return first if first < len(data) else -1


def _is_mail(data: bytes) -> bool:
    head = data[:4096].lstrip()
    return head.startswith((b"From ", b"From: ")) and b"\nSubject:" in head
