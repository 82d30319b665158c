"""Print the key that verifies your seals."""

import argparse

from surefoot.audit import ReceiptChain
from surefoot.cli import codes
from surefoot.cli.receipts.common import add_key, from_start
from surefoot.cli.terminal import Terminal

EXAMPLES = """examples:
  surefoot receipts public-key > signer.pem"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_key(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    pem = ReceiptChain.public_key(key=from_start(options, options.key))
    if terminal.as_json:
        terminal.document({"public_key": pem})
    else:
        terminal.say(pem.rstrip())
    return codes.DONE
