"""Tell whether a recipe's files changed between its runs."""

import argparse
from dataclasses import asdict

from surefoot.cli import arguments, codes
from surefoot.cli.receipts.common import add_dir, open_chain, show_unproved, show_verdict
from surefoot.cli.terminal import Terminal, inline

EXAMPLES = """examples:
  surefoot receipts standing api-client"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_dir(parser)
    parser.add_argument("recipe", metavar="RECIPE", type=arguments.text)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_chain(options, terminal) as chain:
        found = chain.standing(options.recipe)
    recipe = inline(found.recipe_key)
    if terminal.as_json:
        terminal.document(asdict(found) | {"receipt": found.receipt and found.receipt.to_dict()})
    elif found.receipt:
        last = inline(f"the last is {found.standing} ({found.receipt.id})")
        terminal.say(
            f"{terminal.paint('green', 'unbroken')}  {recipe}: {found.receipts:,} in all; {last}"
        )
        show_unproved(terminal, found.verification)
    elif at := found.first_break:
        place = inline(f"{at['receipt_id']} (index {at['at_index']:,})")
        terminal.say(f"{terminal.paint('red', 'broken')}  {recipe}: files changed before {place}")
        terminal.say(inline(f"  expected  {at['expected_pre_run_hash']}"))
        terminal.say(inline(f"  found     {at['actual_pre_run_hash']}"))
    elif found.status == "no-receipts":
        terminal.say(f"{terminal.paint('yellow', 'no receipts')}  {recipe}")
    else:
        terminal.say(f"{recipe} has no standing, since the receipts do not verify.")
        show_verdict(terminal, found.verification)
    return codes.DONE if found.status == "unbroken" else codes.NEGATIVE
