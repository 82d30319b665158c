"""File names as git writes them: in double quotes with C escapes, when they need it."""

_LETTERS = dict(zip(b'\a\b\t\n\v\f\r"\\', b'abtnvfr"\\', strict=True))
_BYTES = {letter: byte for byte, letter in _LETTERS.items()}


def quote(name: bytes) -> bytes:
    escaped = b"".join(map(_escape, name))
    return name if escaped == name else b'"%s"' % escaped


def _escape(byte: int) -> bytes:
    if byte in _LETTERS:
        return b"\\%c" % _LETTERS[byte]
    return b"%c" % byte if 32 <= byte < 127 else b"\\%03o" % byte


def unquote(text: bytes) -> tuple[bytes, bytes]:
    """The quoted name that `text` starts with, and what follows it. Raises ValueError."""
    name = bytearray()
    at = 1
    while at < len(text):
        byte = text[at]
        if byte == ord('"'):
            return bytes(name), text[at + 1 :]
        if byte != ord("\\"):
            name.append(byte)
            at += 1
        elif at + 1 < len(text) and text[at + 1] in _BYTES:
            name.append(_BYTES[text[at + 1]])
            at += 2
        else:
            name.append(int(text[at + 1 : at + 4], 8))
            at += 4
    raise ValueError("no closing quote")
