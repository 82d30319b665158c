"""Stop trusting a publisher's key. The entries that it signed become `unknown`."""

import argparse

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.pack.common import path_from, print_json
from surefoot.cli.terminal import Terminal
from surefoot.packs.publishing import pinning

EXAMPLES = """examples:
  surefoot pack registry unpin acme key-3f8a61c07be25d94a0c7e1b2 --trust-roots trust.json"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("publisher", metavar="PUBLISHER", type=text, help="the publisher's id")
    add("key_id", metavar="KEY_ID", type=text, help="the key's id in the trust file")
    add("--trust-roots", metavar="FILE", type=text, required=True, help="the file to change")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    path = path_from(options, options.trust_roots)
    trust = pinning.unpin(path, options.publisher, options.key_id)
    terminal.has_acted = True
    print_json(terminal, trust)
    return codes.DONE
