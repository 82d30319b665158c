"""What the publisher's commands share."""

import argparse
from collections.abc import Callable
from typing import Any

from surefoot.cli.arguments import text
from surefoot.cli.pack.common import path_from
from surefoot.core.errors import Refused
from surefoot.packs import documents


def of_type(type_: Any) -> Callable[[str], str]:
    """An argument that must be fit for a field of the format."""

    def checked(value: str) -> str:
        try:
            documents.convert(value, type_, ascii(value), "usage")
        except Refused as error:
            raise argparse.ArgumentTypeError(error.message.removesuffix(".")) from None
        return value

    return checked


def add_key(parser: argparse.ArgumentParser, variable: str) -> None:
    purpose = f"the private key (default: {variable}, which holds a key or its path)"
    parser.add_argument("--key", metavar="FILE", type=text, help=purpose)


def add_key_id(parser: argparse.ArgumentParser) -> None:
    purpose = "the key's label in the trust file (default: the id that keygen printed)"
    parser.add_argument("--key-id", metavar="ID", type=of_type(documents.Token), help=purpose)


def optional_path(options: argparse.Namespace, path: str | None) -> str | None:
    return path and path_from(options, path)
