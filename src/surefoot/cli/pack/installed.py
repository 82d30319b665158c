"""Print a project's index of installed packs. Their files are not looked at."""

import argparse

from surefoot.cli import codes
from surefoot.cli.pack.common import add_flags, path_from, print_json, project_of
from surefoot.cli.terminal import Terminal
from surefoot.packs import index

EXAMPLES = """examples:
  surefoot pack installed
  surefoot pack installed --project ../shop"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "project")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    project = path_from(options, options.project or project_of(options))
    print_json(terminal, index.read(project))
    return codes.DONE
