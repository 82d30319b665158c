"""Ask each unknown action's observer whether it took effect. Sends nothing.

Only "observed" settles an action. "Not observed" does not prove that it was
never sent, so the fence stays."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from importlib import import_module

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.presenting import open_workspace, print_receipt
from surefoot.cli.terminal import Terminal
from surefoot.core.errors import Refused

EXAMPLES = """examples:
  surefoot reconcile
  surefoot reconcile 3fa9 --app billing.actions"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", nargs="?", help="only this attempt")
    parser.add_argument(
        "--app",
        metavar="MODULE",
        action="append",
        default=[],
        type=text,
        help="import this from the starting folder, for the actions that it declares",
    )


def _load(module: str, folder: str) -> None:
    os.chdir(folder)
    sys.path.insert(0, folder)
    try:
        import_module(module.removesuffix(".py").replace("/", "."))
    except (Exception, SystemExit) as error:
        raise Refused("bad-app", f"{module} cannot be imported: {error!r}.") from error


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    start = os.path.abspath(options.start)
    # What the application prints must not spoil the JSON document.
    with open_workspace(options, terminal) as workspace, redirect_stdout(sys.stderr):
        for module in options.app:
            _load(module, start)
        receipts = workspace.reconcile(options.id)
    terminal.has_acted = True
    code = max(map(codes.of_receipt, receipts), default=codes.DONE)
    if terminal.as_json:
        terminal.document({"receipts": [receipt.to_dict() for receipt in receipts]})
    else:
        for receipt in receipts:
            print_receipt(terminal, receipt)
        if not receipts:
            terminal.say("No action has an unknown outcome.")
        elif code == codes.NEEDS_PERSON:
            terminal.say(
                "Where no observer can tell, find out yourself and run "
                "`surefoot resolve ID --why TEXT` with --done, --not-sent or --resend."
            )
    return code
