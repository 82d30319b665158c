"""Print a project's index of installed packs. Their files are not looked at."""

import argparse

from surefoot.cli import codes
from surefoot.cli.pack.common import add_flags, path_from, print_json
from surefoot.cli.terminal import Terminal
from surefoot.packs import index

EXAMPLES = """examples:
  surefoot pack installed --project ."""


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, needed=("project",))


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    print_json(terminal, index.read(path_from(options, options.project)))
    return codes.DONE
