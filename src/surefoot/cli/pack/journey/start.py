"""Record that a run of a pack has begun, in the project's .planning/operations/ID."""

import argparse

from surefoot.cli.arguments import text
from surefoot.cli.pack.common import add_flags, path_from, transact
from surefoot.cli.pack.journey.arguments import add_run
from surefoot.cli.terminal import Terminal
from surefoot.packs.journey.requests import StartRequest

EXAMPLES = """examples:
  surefoot pack journey start --run-id run-7 --pack packs/lint --runtime codex"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, "--created-at")
    purpose = "a pack's folder, id or name"
    parser.add_argument("--pack", metavar="PACK", type=text, required=True, help=purpose)
    add_flags(parser, "root", "project", needed=("runtime",))
    for flag in ("--evidence", "--completed-at"):
        parser.add_argument(flag, help=argparse.SUPPRESS)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    root = path_from(options, options.root)
    terms = (options.run_id, options.at, root, options.pack, options.runtime)
    return transact(options, terminal, lambda site: StartRequest(site, *terms))
