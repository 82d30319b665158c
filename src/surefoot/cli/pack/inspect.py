"""Describe a pack: its manifest, its digest and the files that the digest covers."""

import argparse

from surefoot.cli import codes
from surefoot.cli.pack.common import add_flags, add_selector, path_from, print_json
from surefoot.cli.terminal import Terminal
from surefoot.packs.source_tree import find

EXAMPLES = """examples:
  surefoot pack inspect ci-recovery
  surefoot pack inspect acme/lint --root ../our-packs"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_selector(parser)
    add_flags(parser, "root")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    pack, _ = find(path_from(options, options.root), options.pack)
    print_json(terminal, pack.description())
    return codes.DONE
