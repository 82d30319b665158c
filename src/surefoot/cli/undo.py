"""Take back a change, as a transaction of its own.

With no ID, the newest change that is still in effect, or the whole turn if an
agent made it; repeated, it steps further back. To redo, undo the undo by its
ID. Later work on the same files is merged, and an overlap stops the undo."""

import argparse

from surefoot.cli.presenting import conclude, open_workspace, print_preview
from surefoot.cli.terminal import Terminal
from surefoot.workspace import revive_root

TAKES_PATHS = True
EXAMPLES = """examples:
  surefoot undo
  surefoot undo --dry-run
  surefoot undo 3fa9 -- src/app.py docs/
  surefoot undo 3fa9 --turn"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [ID] [--turn | --conversation] [--markers] [--dry-run] [-- PATH...]"
    parser.add_argument("id", metavar="ID", nargs="?", help="any unique start of a receipt's id")
    parser.add_argument("--dry-run", action="store_true", help="print the diff, and change nothing")
    scopes = parser.add_mutually_exclusive_group()
    for scope in ("turn", "conversation"):
        scopes.add_argument(
            f"--{scope}",
            dest="scope",
            action="store_const",
            const=scope,
            help=f"all of that operation's {scope}",
        )
    parser.add_argument(
        "--markers", action="store_true", help="write conflict markers where later work overlaps"
    )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    chosen = {"paths": options.paths, "scope": options.scope, "markers": options.markers}
    options.start = revive_root(options.start)
    with open_workspace(options, terminal) as workspace:
        if options.dry_run:
            return print_preview(terminal, workspace.preview_undo(options.id, **chosen))
        return conclude(terminal, workspace.undo(options.id, **chosen))
