"""Types of argument that several verbs share."""

import argparse
import math
from typing import Any

from surefoot.core import limits
from surefoot.core.errors import SurefootError


class UsageError(SurefootError):
    def __init__(self, message: str) -> None:
        super().__init__("usage", message)


def text(value: str) -> str:
    if not value.strip():
        raise argparse.ArgumentTypeError("must not be empty")
    return value


def amount(value: str) -> float:
    number = float(value)
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError("must be a number, 0 or more")
    return number


def timeout(value: str) -> float:
    if not (seconds := amount(value)):
        raise argparse.ArgumentTypeError("must be above 0")
    return seconds


def add_commands(parser: argparse.ArgumentParser) -> None:
    """The hooks and checks of a file change."""
    add = parser.add_argument
    for flag, purpose in (
        ("--check", "must pass for the change to stay"),
        ("--build", "the same, but failing means that the result does not compile"),
        ("--before", "runs before anything is written"),
        ("--after", "runs after writing, and may rewrite the changed files"),
    ):
        add(flag, metavar="CMD", action="append", default=[], type=text, help=purpose)
    add(
        "--timeout",
        metavar="S",
        type=timeout,
        default=limits.COMMAND_SECONDS,
        help="for each command (default: %(default)g)",
    )
    add(
        "--wait",
        metavar="S",
        type=amount,
        default=limits.WAIT_SECONDS,
        help="for another change to the same files (default: %(default)g)",
    )


def commands_of(options: argparse.Namespace) -> dict[str, Any]:
    named = ("build", "before", "after", "timeout", "wait")
    return {"checks": options.check, **{name: getattr(options, name) for name in named}}
