"""Sign the receipts so far, so that a cut or a rewrite shows."""

import argparse

from surefoot.cli import codes
from surefoot.cli.receipts.common import (
    add_dir,
    add_key,
    add_output,
    create,
    from_start,
    open_chain,
    output_of,
)
from surefoot.cli.terminal import Terminal, inline

EXAMPLES = """examples:
  surefoot receipts seal --output seal.json"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_dir(parser)
    add_key(parser)
    add_output(parser)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    with open_chain(options, terminal) as chain:
        seal = chain.seal(key=from_start(options, options.key))
    if (output := output_of(options)) is None:
        terminal.say(seal.envelope)
        return codes.DONE
    create(output, [seal.envelope, "\n"], terminal)
    if terminal.as_json:
        terminal.document(
            {"output": output, "receipts": seal.receipts, "head": seal.head, "key_id": seal.key_id}
        )
    else:
        sealed = inline(f"{seal.receipts:,} in {output}, with the key {seal.key_id[:16]}")
        terminal.say(f"{terminal.paint('green', 'sealed')}  {sealed}")
        terminal.say("  Keep it elsewhere. `surefoot receipts public-key` prints the key to pin.")
    return codes.DONE
