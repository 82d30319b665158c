"""Remove a pack from a project, as one transaction, unless another pack depends on it.

Prints the removed index entry; `surefoot undo` brings the pack back."""

import argparse
from functools import partial

from surefoot.cli.arguments import text
from surefoot.cli.pack.common import add_flags, project_of, transact
from surefoot.cli.terminal import Terminal
from surefoot.packs.uninstalling import UninstallRequest

EXAMPLES = """examples:
  surefoot pack uninstall acme/lint"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", type=text, help="the whole id: publisher/name")
    add_flags(parser, "project", "version", force="even if it was modified or is missing")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    options.project = options.project or project_of(options)
    ask = partial(UninstallRequest, id_=options.id, version=options.version, force=options.force)
    return transact(options, terminal, ask)
