"""Show one operation: its receipt, its commands' output and its diff."""

import argparse

from surefoot.cli import codes
from surefoot.cli.presenting import (
    diff_text,
    open_workspace,
    operation_document,
    print_operation,
    print_receipt,
    print_revealed,
)
from surefoot.cli.terminal import Terminal, block, inline

EXAMPLES = """examples:
  surefoot show rcpt_3fa9c2d41b07e655
  surefoot show 3fa9 --reveal"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="any unique start of a receipt's id")
    parser.add_argument(
        "--reveal", action="store_true", help="open an action's sealed parts; this is journalled"
    )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        operation = workspace.show(options.id)
        revealed = workspace.reveal(operation.id) if options.reveal else None
    receipt, diff = operation.receipt, operation.diff
    code = codes.CORRUPT if operation.phase == "corrupt" else codes.DONE
    if terminal.as_json:
        terminal.document(
            {
                **operation_document(operation),
                "receipt": receipt and receipt.to_dict(),
                "diff": None if diff is None else diff_text(diff),
                "diff_missing": operation.diff_missing,
                "revealed": revealed,
            }
        )
        return code
    if receipt is None:
        print_operation(terminal, operation)
    else:
        print_receipt(terminal, receipt, in_full=True)
        if operation.reason != receipt.reason:
            terminal.say(block(operation.reason))
        if why := receipt.metadata.get("why"):
            terminal.say(inline(f"{receipt.metadata['who']}: {why}"))
    print_revealed(terminal, revealed or {})
    if operation.diff_missing:
        terminal.say(inline(f"No diff. {operation.diff_missing}"))
    elif diff:
        terminal.say()
        terminal.diff(diff)
    return code
