"""Check a registry's signature, and each entry's, against the keys in a trust file.

It exits with 0 only if every entry is verified. It looks at no pack, and remembers nothing."""

import argparse

from surefoot.cli import codes
from surefoot.cli.pack.common import add_flags, path_from, print_json
from surefoot.cli.terminal import Terminal
from surefoot.packs.registry.reading import verify

EXAMPLES = """examples:
  surefoot pack registry verify --registry public/registry.json --trust-roots trust.json"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, needed=("registry", "trust-roots"))


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    result = verify(path_from(options, options.registry), path_from(options, options.trust_roots))
    print_json(terminal, result)
    return codes.DONE if result["status"] == "verified" else codes.NEGATIVE
