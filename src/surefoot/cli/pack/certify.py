"""Say what evidence there is that a pack works. Nothing is run.

Without --run, each verification is unknown. Only `passed` exits with 0."""

import argparse
import os

from surefoot.cli.arguments import text
from surefoot.cli.pack.common import (
    add_flags,
    add_selector,
    pack_or_fault,
    path_from,
    print_verdict,
    project_of,
)
from surefoot.cli.terminal import Terminal
from surefoot.core.errors import Refused
from surefoot.packs import index
from surefoot.packs.certifying import Evidence, certify
from surefoot.packs.pack import Pack

EXAMPLES = """examples:
  surefoot pack certify packs/lint --runtime codex
  surefoot pack certify ci-recovery --run ID"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_selector(parser)
    add_flags(parser, "root", "runtime", "project")
    purpose = "take this run as evidence; PACK may then be one that the project has installed"
    parser.add_argument("--run", metavar="ID", type=text, help=purpose)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    pack, evidence = _with_run(options) if options.run else (pack_or_fault(options), {})
    return print_verdict(terminal, certify(pack, options.runtime, evidence))


def _with_run(options: argparse.Namespace) -> tuple[Pack | Refused, Evidence]:
    from surefoot.packs.running.evidence import of_run
    from surefoot.workspace import Workspace

    with Workspace.find(project := project_of(options)) as workspace:
        means_source = options.root or os.path.isdir(path_from(options, options.pack))
        entry = None if means_source else index.find(project, options.pack)
        pack = index.load_installed(project, entry) if entry else pack_or_fault(options)
        if isinstance(pack, Refused):
            return pack, {}
        return pack, of_run(workspace._engine, options.run, pack.digest)
