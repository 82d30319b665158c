"""Remove a pack from a project, as one transaction, unless another pack depends on it.

Prints the removed index entry; `surefoot undo` brings the pack back."""

import argparse
from functools import partial

from surefoot.cli.arguments import text
from surefoot.cli.pack.common import add_flags, transact
from surefoot.cli.terminal import Terminal
from surefoot.packs.uninstalling import UninstallRequest

EXAMPLES = """examples:
  surefoot pack uninstall acme/lint --project ."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", type=text, help="the whole id: publisher/name")
    add_flags(parser, "version", needed=("project",), force="even if it was modified or is missing")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    ask = partial(UninstallRequest, id_=options.id, version=options.version, force=options.force)
    return transact(options, terminal, ask)
