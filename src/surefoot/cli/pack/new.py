"""Start a pack: packs/NAME with a manifest and a workflow, and the skill skills/NAME."""

import argparse
import shlex

from surefoot.cli import codes
from surefoot.cli.pack.common import add_flags, path_from, print_json
from surefoot.cli.pack.registry.arguments import of_type
from surefoot.cli.terminal import Terminal, inline
from surefoot.packs.documents import PackId
from surefoot.packs.publishing import skeleton

EXAMPLES = """examples:
  surefoot pack new acme/spell-check
  surefoot pack new acme/spell-check --root ~/packs"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="PUBLISHER/NAME", type=of_type(PackId), help="the pack's id")
    add_flags(parser, "root")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    root = path_from(options, options.root)
    files = skeleton.start(root, options.id)
    terminal.has_acted = True
    print_json(terminal, {"id": options.id, "files": files})
    if not terminal.as_json:
        command = shlex.join(["surefoot", "pack", "verify", options.id, "--root", root])
        terminal.warn(inline(f"Edit these, and then run `{command}`."))
    return codes.DONE
