"""Run a command for real. Its changes to the workspace stay if it and the checks
succeed, and otherwise go back. A kept run can be undone.

The command has your terminal, input and signals. With --json, what it prints
goes to standard error."""

import argparse

from surefoot.cli.arguments import UsageError, text, timeout
from surefoot.cli.presenting import conclude, open_workspace
from surefoot.cli.terminal import Terminal
from surefoot.core import limits

TAKES_PATHS = True
EXAMPLES = """examples:
  surefoot run --check 'pytest -q' -- ruff check --fix .
  surefoot run -- sh -c 'git checkout -- . && git clean -fd'"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--check CMD]... [--timeout S] [--json] [-C DIR] -- COMMAND..."
    add = parser.add_argument
    add("--check", metavar="CMD", action="append", default=[], type=text, help="must pass too")
    add(
        "--timeout",
        metavar="S",
        type=timeout,
        default=limits.COMMAND_SECONDS,
        help="for each check",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    if not options.paths:
        raise UsageError("The command goes after --, as in `surefoot run -- make`.")
    with open_workspace(options, terminal) as workspace:
        output = 2 if terminal.as_json else None
        receipt = workspace.run(
            options.paths, checks=options.check, timeout=options.timeout, stdout=output
        )
    return conclude(terminal, receipt)
