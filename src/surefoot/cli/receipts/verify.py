"""Find any altered, dropped, moved or repeated receipt."""

import argparse
from dataclasses import asdict

from surefoot.cli import codes
from surefoot.cli.arguments import UsageError
from surefoot.cli.receipts.common import add_dir, from_start, open_chain, show_verdict
from surefoot.cli.terminal import Terminal

EXAMPLES = """examples:
  surefoot receipts verify
  surefoot receipts verify --dir copy --seal seal.json --public-key signer.pem"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_dir(parser)
    parser.add_argument("--seal", metavar="FILE", help="also hold the receipts against this seal")
    parser.add_argument("--public-key", metavar="PEM", help="the key that must have signed it")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    if (options.seal is None) != (options.public_key is None):
        raise UsageError(
            "--seal and --public-key go together. Get the key from the signer, not with the seal."
        )
    seal, public_key = from_start(options, options.seal), from_start(options, options.public_key)
    with open_chain(options, terminal) as chain:
        verdict = chain.verify(seal=seal, public_key=public_key)
    if terminal.as_json:
        terminal.document(asdict(verdict))
    else:
        show_verdict(terminal, verdict)
    return codes.DONE if verdict.ok else codes.NEGATIVE
