"""Show what is running, or needs recovery or a person. Changes nothing."""

import argparse

from surefoot.cli import codes
from surefoot.cli.presenting import open_workspace, operation_document, print_operation
from surefoot.cli.terminal import Terminal, inline

EXAMPLES = """examples:
  surefoot status
  surefoot status --json"""


def configure(parser: argparse.ArgumentParser) -> None:
    """It has no arguments of its own."""


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        unsettled = workspace.status()
    if terminal.as_json:
        places = {"root": workspace.root, "state_folder": workspace.state_folder}
        terminal.document(
            {**places, "operations": [operation_document(each) for each in unsettled]}
        )
    elif not unsettled:
        terminal.say(f"Everything in {inline(workspace.root)} is settled.")
    else:
        for operation in unsettled:
            print_operation(terminal, operation)
    return codes.of_unsettled(unsettled)
