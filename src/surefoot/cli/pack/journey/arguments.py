"""The flags that both ends of a journey take."""

import argparse
from collections.abc import Callable
from typing import Any

from surefoot.core.errors import Refused
from surefoot.packs.documents import Time, convert
from surefoot.packs.journey.records import Id


def add_run(parser: argparse.ArgumentParser, time_flag: str) -> None:
    add = parser.add_argument
    add("--run-id", metavar="ID", type=_of(Id), required=True, help="your name for the run")
    purpose = "such as 2026-03-01T09:00:00.000Z (default: now)"
    add(time_flag, dest="at", metavar="TIME", type=_of(Time), help=purpose)


def _of(type_: Any) -> Callable[[str], str]:
    def checked(value: str) -> str:
        try:
            convert(value, type_, value, "usage")
        except Refused as error:
            raise argparse.ArgumentTypeError(error.message.rstrip(".")) from None
        return value

    return checked
