"""List receipts, newest first. Times are UTC. Changes nothing."""

import argparse

from surefoot.cli import codes
from surefoot.cli.presenting import label, open_workspace
from surefoot.cli.terminal import Terminal, inline

EXAMPLES = """examples:
  surefoot log
  surefoot log -n 100 --json"""
_NAMED_FILES = 3


def count(value: str) -> int:
    if not 0 <= int(value) < 2**63:
        raise argparse.ArgumentTypeError("must be 0 or more")
    return int(value)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        "--limit",
        metavar="N",
        type=count,
        default=20,
        help="at most N (default: 20; 0 for all)",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        receipts = workspace.log(options.limit or None)
    if terminal.as_json:
        terminal.document(
            {
                "receipts": [
                    {"summary": each.summary, "receipt": each.to_dict()} for each in receipts
                ]
            }
        )
        return codes.DONE
    if not receipts:
        terminal.say("No receipts yet.")
    for receipt in receipts:
        files, what = receipt.files, receipt.reason.partition("\n")[0].partition(". ")[0]
        if receipt.standing == "alive" and receipt.operation == "apply":
            more = f" and {len(files) - _NAMED_FILES:,} more" if len(files) > _NAMED_FILES else ""
            what = ", ".join(files[:_NAMED_FILES]) + more
        when = receipt.finished_at[:19].replace("T", " ")
        heading = terminal.paint("dim", inline(f"{receipt.id}  {when}"))
        verdict = f"{label(terminal, receipt, 12)}  {receipt.summary:<13}"
        terminal.say(f"{heading}  {inline(receipt.operation):<9}  {verdict}  {inline(what)}")
    return codes.DONE
