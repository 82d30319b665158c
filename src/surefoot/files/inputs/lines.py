"""Lines within bytes, found without splitting the whole."""

from surefoot.core.errors import Refused

BOM = b"\xef\xbb\xbf"


def line_at(data: bytes, start: int) -> tuple[bytes, int]:
    """The line that begins at `start`, without its line feed, and where the next begins."""
    end = data.find(b"\n", start)
    return (data[start:], len(data)) if end < 0 else (data[start:end], end + 1)


def line_number(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def skip_lines(data: bytes, start: int, count: int) -> int:
    """The offset `count` line feeds after `start`, or -1 if there are not that many."""
    while count:
        chunk = data[start : start + min(64 * count + 128, 1 << 16)]
        if not chunk:
            return -1
        found = chunk.count(b"\n")
        if found >= count:
            return start + len(chunk) - len(chunk.split(b"\n", count)[-1])
        start += len(chunk)
        count -= found
    return start


def ending_near(data: bytes, offset: int) -> bytes:
    """The ending of the line at `offset` or, if that has none, of the line before."""
    end = data.find(b"\n", offset)
    if end < 0:
        end = data.rfind(b"\n")
    return b"\r\n" if end > 0 and data[end - 1] == ord("\r") else b"\n"


def shown(line: bytes) -> str:
    """Quoted for a message, with tabs and control characters visible."""
    return repr(line[:160].decode(errors="replace")) + ("..." if len(line) > 160 else "")


def malformed(data: bytes, offset: int, problem: str, path: str | None = None) -> Refused:
    where = f"Line {line_number(data, offset)} of the patch" + (f" ({path})" if path else "")
    return Refused("bad-input", f"{where}: {problem}", path)


def truncated(evidence: str, path: str | None = None) -> Refused:
    return Refused("truncated", f"The patch looks cut off: {evidence}", path)
