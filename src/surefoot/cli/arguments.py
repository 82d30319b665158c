"""Types of argument that several verbs share."""

import argparse
import math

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
