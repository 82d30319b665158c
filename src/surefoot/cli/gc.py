"""Drop the saved files of old changes, which can then no longer be undone.

Receipts stay, and so does all that an unsettled change needs and any displaced
file that another process went on to write to."""

import argparse

from surefoot.cli import codes
from surefoot.cli.arguments import amount
from surefoot.cli.presenting import conclude, open_workspace
from surefoot.cli.terminal import Terminal

EXAMPLES = """examples:
  surefoot gc
  surefoot gc --days 7"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--days", metavar="N", type=amount, default=30, help="keep this many days (default: 30)"
    )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        receipt = workspace.gc(days=options.days)
    code = conclude(terminal, receipt)
    return code or (codes.DONE if receipt.metadata["complete"] else codes.NEGATIVE)
