"""Sign a pack as its publisher, and print the entry for a registry.

It first writes the hashes of the pack's skills to surefoot.skills.json in the
pack, so that the signature covers them. Publish that file with the pack."""

import argparse

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.pack.common import add_flags, add_selector, path_from, print_json
from surefoot.cli.pack.registry.arguments import add_key, add_key_id, optional_path
from surefoot.cli.terminal import Terminal
from surefoot.packs.publishing import entries, keys

EXAMPLES = """examples:
  surefoot pack sign spell-check --key ~/keys/acme.key --out spell-check.entry.json
  surefoot pack sign spell-check > entry.json   # with SUREFOOT_PUBLISHER_KEY set"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_selector(parser)
    add_key(parser, keys.PUBLISHER)
    add_key_id(parser)
    parser.add_argument("--out", metavar="FILE", type=text, help="write the entry here too")
    add_flags(parser, "root", force="replace an entry that is at --out")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    entry = entries.sign(
        path_from(options, options.root),
        options.pack,
        key_path=optional_path(options, options.key),
        key_id=options.key_id,
        out=optional_path(options, options.out),
        force=options.force,
    )
    terminal.has_acted = options.out is not None
    print_json(terminal, entry)
    return codes.DONE
