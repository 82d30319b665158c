"""Checks a request's headers, and tells those that say what is asked from those that do not.

Intents depend on these patterns: a name that changes sides opens the fences that it was part of.
"""

import re
from collections.abc import Iterable, Mapping

from surefoot.actions.builtin.terms import bad_input, utf8

Headers = Mapping[str, str] | Iterable[tuple[str, str]]

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
# Not every "-key" or "-token": a routing key or a page token does say what is asked.
_CREDENTIAL = re.compile(
    r"(x-)?token|(.*-)?(authorization|auth|cookie|apikey|secret|password|signature(-.*)?"
    r"|hmac(-.*)?|(api|access|application|auth|functions|secret|subscription)-key"
    r"|(access|api|auth|csrf|deploy|job|private|security|server|session|vault|xsrf)-?token)"
)
_VOLATILE = re.compile(
    r"(x-|x-amz-|x-ms-)?date|user-agent|traceparent|tracestate|baggage|b3|x-b3-.*|sentry-trace"
    r"|x-cloud-trace-context|x-datadog-.*|(x|webhook|svix|.*-request)-timestamp"
    r"|(.*-)?(request|correlation|trace|span)-?id"
)


def checked(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    pairs = []
    for number, (name, value) in enumerate(headers, 1):
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            raise bad_input(f"The name of header {number} is not a valid header name.")
        if _CONTROL.search(utf8(value, f"The value of header {number}")):
            raise bad_input(f"The value of header {number} has a line break or control character.")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise bad_input("Content-Length and Transfer-Encoding follow from the body.")
        pairs.append((name, value.strip(" \t")))
    return pairs


def asking(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in _canonical(headers)
        if not _is(_CREDENTIAL, name) and not _is(_VOLATILE, name)
    ]


def authenticating(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in _canonical(headers) if _is(_CREDENTIAL, name)]


def _is(kind: re.Pattern[str], name: str) -> bool:
    return bool(kind.fullmatch(name.replace("_", "-")))


def _canonical(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Order matters only among headers of one name."""
    return sorted(((name.lower(), value) for name, value in headers), key=lambda pair: pair[0])
