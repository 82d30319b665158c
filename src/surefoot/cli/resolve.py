"""Settle a parked change. Whatever is displaced is saved, so this can be undone."""

import argparse

from surefoot.cli.arguments import text
from surefoot.cli.presenting import conclude, open_workspace
from surefoot.cli.terminal import Terminal

EXAMPLES = """examples:
  surefoot resolve 3fa9 --keep --why 'merged by hand'
  surefoot resolve 3fa9 --restore --why 'starting over'"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="any unique start of the parked change's id")
    parser.add_argument(
        "--why", metavar="TEXT", type=text, required=True, help="goes into the receipt"
    )
    choices = parser.add_mutually_exclusive_group(required=True)
    for choice, purpose in (
        ("keep", "accept the files as they are now"),
        ("restore", "force the state before the change"),
        ("finish", "force the state after the change, without its checks"),
    ):
        choices.add_argument(
            f"--{choice}", dest="choice", action="store_const", const=choice, help=purpose
        )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        return conclude(terminal, workspace.resolve(options.id, options.choice, why=options.why))
