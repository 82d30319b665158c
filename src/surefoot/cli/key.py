"""Replace the key that seals actions. Fences and approvals hold as before.

This workspace moves to the new key now, and each other at its next action.
Until then they need the old one, which stays in retired-keys/."""

import argparse

from surefoot.cli import codes
from surefoot.cli.presenting import open_workspace
from surefoot.cli.terminal import Terminal

EXAMPLES = """examples:
  surefoot key rotate"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["rotate"])


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_workspace(options, terminal) as workspace:
        key_id = workspace.rotate_key()
    terminal.has_acted = True
    if terminal.as_json:
        terminal.document({"key_id": key_id})
    else:
        terminal.say(f"The key is now {key_id}. Back it up.")
    return codes.DONE
