"""Settle what a crash left: finish it, roll it back, or park it with the cause.

Every command that writes does this first. It never runs a recorded command."""

import argparse

from surefoot.cli import codes
from surefoot.cli.presenting import (
    open_workspace,
    operation_document,
    print_operation,
    print_receipt,
)
from surefoot.cli.terminal import Terminal

EXAMPLES = """examples:
  surefoot recover
  surefoot recover --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no arguments of its own."""


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        receipts, unsettled = workspace.recover(), workspace.status()
    terminal.has_acted = True
    if terminal.as_json:
        terminal.document(
            {
                "receipts": [receipt.to_dict() for receipt in receipts],
                "operations": [operation_document(each) for each in unsettled],
            }
        )
    else:
        for receipt in receipts:
            print_receipt(terminal, receipt)
        for operation in unsettled:
            if operation.receipt not in receipts:
                print_operation(terminal, operation)
        if not receipts and not unsettled:
            terminal.say("Nothing to recover.")
    return codes.of_unsettled(unsettled)
