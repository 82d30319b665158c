"""Take back a change, as a transaction of its own.

With no ID, the newest change that is still in effect; repeated, it steps
further back. To redo, undo the undo by its ID. A file that has changed since
is never overwritten."""

import argparse

from surefoot.cli.presenting import conclude, open_workspace, print_preview
from surefoot.cli.terminal import Terminal

TAKES_PATHS = True
EXAMPLES = """examples:
  surefoot undo
  surefoot undo --dry-run
  surefoot undo 3fa9 -- src/app.py docs/"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [ID] [--dry-run] [--json] [-C DIR] [-- PATH...]"
    parser.add_argument("id", metavar="ID", nargs="?", help="any unique start of a receipt's id")
    parser.add_argument("--dry-run", action="store_true", help="print the diff, and change nothing")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        if options.dry_run:
            return print_preview(terminal, workspace.preview_undo(options.id, paths=options.paths))
        return conclude(terminal, workspace.undo(options.id, paths=options.paths))
