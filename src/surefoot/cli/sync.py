"""Make the workspace match a generator's output, in one checked transaction.

surefoot-manifest.jsonl says what each recipe owns. Commit it with the outputs.
A dry run exits with 0 only if everything is up to date."""

import argparse
import os

from surefoot.cli import codes
from surefoot.cli.arguments import add_commands, commands_of, text
from surefoot.cli.presenting import conclude, open_workspace, print_preview
from surefoot.cli.terminal import Terminal
from surefoot.recipes.manifest import NAME, NAME_RULE

EXAMPLES = """examples:
  surefoot sync api --from /tmp/generated --to src/api --build 'mypy src'
  surefoot sync api --from /tmp/generated --to src/api --on-stale prune
  surefoot sync api --from /tmp/generated --to src/api --dry-run   # in CI"""


def _name(value: str) -> str:
    if not NAME.fullmatch(value):
        raise argparse.ArgumentTypeError(f"must be {NAME_RULE}")
    return value


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", type=_name, help="your name for this set of generated files")
    add(
        "--from", dest="source", metavar="DIR", type=text, required=True, help="the generated files"
    )
    add("--to", metavar="DIR", type=text, default=".", help="where they go (default: here)")
    add(
        "--on-stale",
        choices=["refuse", "prune", "preserve"],
        default="refuse",
        help="for an output that is no longer generated (default: refuse)",
    )
    add(
        "--on-edit",
        choices=["refuse", "overwrite", "preserve"],
        default="refuse",
        help="for a file that the recipe did not leave as it is now (default: refuse)",
    )
    add_commands(parser)
    add("--dry-run", action="store_true", help="print the diff, and change and run nothing")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    recipe, source = options.recipe, os.path.join(options.start, options.source)
    terms = {name: getattr(options, name) for name in ("to", "on_stale", "on_edit")}
    with open_workspace(options, terminal) as workspace:
        if not options.dry_run:
            return conclude(
                terminal, workspace.sync(recipe, source, **terms, **commands_of(options))
            )
        diff = workspace.preview_sync(recipe, source, **terms)
    print_preview(terminal, diff)
    if not terminal.as_json:
        terminal.warn(f"{recipe} is {'out of' if diff else 'up to'} date.")
    return codes.NEGATIVE if diff else codes.DONE
