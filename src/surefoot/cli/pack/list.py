"""List the packs of a source tree: the folders under its packs/ that hold a manifest."""

import argparse
import os

from surefoot.cli import codes
from surefoot.cli.pack.common import add_flags, path_from, print_json
from surefoot.cli.terminal import Terminal
from surefoot.packs.source_tree import BUNDLED, listing

EXAMPLES = """examples:
  surefoot pack list --root ../our-packs
  surefoot pack list --bundled"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "root")
    parser.add_argument("--bundled", action="store_true", help="list Surefoot's own packs instead")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    root = BUNDLED if options.bundled else path_from(options, options.root)
    packs = [pack.description(os.path.relpath(pack.folder, root)) for pack in listing(root)]
    print_json(terminal, {"schema_version": 1, "packs": packs})
    if not packs:
        terminal.warn(f"There is no pack in {root}/packs. --bundled lists Surefoot's own.")
    return codes.DONE
