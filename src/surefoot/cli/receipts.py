"""Check that no receipt was altered, dropped, moved or repeated.

In a workspace the files are also held against the journal, and a missing or
torn end is written again from it."""

import argparse
import os
from dataclasses import asdict

from surefoot.audit import ReceiptChain
from surefoot.cli import codes
from surefoot.cli.presenting import open_workspace
from surefoot.cli.terminal import Terminal, inline

EXAMPLES = """examples:
  surefoot receipts verify
  surefoot receipts verify --dir audit/receipts"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["verify"])
    parser.add_argument("--dir", help="a bare folder of receipt files, instead of the workspace's")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    if options.dir is not None:
        verdict = ReceiptChain(os.path.join(options.start, options.dir)).verify()
    else:
        with open_workspace(options, terminal) as workspace:
            verdict = workspace.chain.verify()
    if terminal.as_json:
        terminal.document(asdict(verdict))
    else:
        if verdict.rewritten:
            terminal.say(
                f"Missing or torn, and written again from the journal: {verdict.rewritten:,}."
            )
        if verdict.ok:
            terminal.say(
                f"{terminal.paint('green', 'verified')}  {verdict.receipts:,} in an unbroken chain"
            )
        else:
            place = f"{verdict.file}:{verdict.line}: " if verdict.line else ""
            terminal.say(
                f"{terminal.paint('red', 'broken')}  {inline(f'{place}{verdict.problem}')}"
            )
    return codes.DONE if verdict.ok else codes.NEGATIVE
