"""Patterns for whole relative paths: `*`, `?`, `[...]`, `**`, `{a,b}` and a leading `!`."""

import re
from fnmatch import fnmatchcase

from surefoot.core.errors import Refused

_MOST_CHARACTERS = 1024
_MOST_ALTERNATIVES = 256
_INNERMOST_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")


class Glob:
    def __init__(self, pattern: str) -> None:
        if len(pattern) > _MOST_CHARACTERS:
            raise Refused("too-large", f"A pattern has at most {_MOST_CHARACTERS} characters.")
        if re.search(r"[?*+@!]\([^)]*\|", pattern):
            raise Refused("bad-input", f"{pattern} is an extended glob. Write choices as {{a,b}}.")
        self._negated = pattern.startswith("!")
        plain = re.sub(r"\\(.)", _literal, pattern.removeprefix("!").replace("[^", "[!"))
        self._alternatives = [re.split("/+", each) for each in _expanded(plain)]

    def matches(self, path: str) -> bool:
        names = path.split("/")
        return any(_fits(parts, names) for parts in self._alternatives) != self._negated


def _literal(escaped: re.Match[str]) -> str:
    return f"[{escaped[1]}]" if escaped[1] in "*?[" else escaped[1]


def _expanded(pattern: str) -> list[str]:
    done: list[str] = []
    waiting = [pattern]
    while waiting:
        each = waiting.pop()
        if found := _INNERMOST_BRACES.search(each):
            start, end = each[: found.start()], each[found.end() :]
            waiting += [start + choice + end for choice in found[1].split(",")]
        else:
            done.append(each)
        if len(done) + len(waiting) > _MOST_ALTERNATIVES:
            raise Refused("too-large", f"A pattern has at most {_MOST_ALTERNATIVES} alternatives.")
    return done


def _fits(parts: list[str], names: list[str]) -> bool:
    """Follows every way at once, since backtracking over several `**` takes exponential time."""
    reached = {0}
    for part in parts:
        if not reached:
            return False
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}
    # `a/**` is what is in `a`, not `a` itself.
    return len(names) in reached and (parts[-1] != "**" or len(reached) > 1)
