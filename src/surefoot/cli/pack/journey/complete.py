"""Record how each step of a started run ended, on the word of an evidence file.

The file is an array of {step_id, status, evidence_type, artifact_digest}.
The record is written whatever the outcome, but only `passed` exits with 0."""

import argparse

from surefoot.cli.arguments import text
from surefoot.cli.pack.common import add_flags, path_from, transact
from surefoot.cli.pack.journey.arguments import add_run
from surefoot.cli.terminal import Terminal
from surefoot.packs.journey.requests import CompleteRequest

EXAMPLES = """examples:
  surefoot pack journey complete --run-id run-7 --evidence evidence.json"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, "--completed-at")
    purpose = "how each step ended"
    parser.add_argument("--evidence", metavar="FILE", type=text, required=True, help=purpose)
    add_flags(parser, "project")
    for flag in ("--pack", "--created-at"):
        parser.add_argument(flag, help=argparse.SUPPRESS)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    terms = (options.run_id, options.at, path_from(options, options.evidence))
    return transact(options, terminal, lambda site: CompleteRequest(site, *terms))
