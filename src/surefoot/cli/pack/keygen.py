"""Make an Ed25519 key for a publisher or a registry. No file is ever replaced.

NAME.key gets the private key, which only you can read, and NAME.pub.pem the public one."""

import argparse
import shlex

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.pack.common import path_from, print_json
from surefoot.cli.terminal import Terminal, inline
from surefoot.packs.publishing import keys

EXAMPLES = """examples:
  surefoot pack keygen ~/keys/acme.key"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=text, help="where the private key goes")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    made = keys.generate(path_from(options, options.file))
    terminal.has_acted = True
    print_json(terminal, made)
    if not terminal.as_json:
        public = inline(shlex.quote(made["public_key"]))
        terminal.warn(
            "Keep the private key out of every repository. To trust it as a registry's key, run\n"
            f"  surefoot pack registry pin {public} --trust-roots trust.json\n"
            "and for a publisher's, add `--pack PUBLISHER/NAME` for each pack that it may sign."
        )
    return codes.DONE
