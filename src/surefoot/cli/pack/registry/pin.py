"""Trust a public key: the registry's, which starts a trust file, or with --pack a publisher's.

The key is copied to keys/ beside the trust file. Get it from its owner, and not
from where the registry is published."""

import argparse

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.pack.common import path_from, print_json
from surefoot.cli.pack.registry.arguments import add_key_id, of_type
from surefoot.cli.terminal import Terminal
from surefoot.packs.documents import PackId
from surefoot.packs.publishing import pinning

EXAMPLES = """examples:
  surefoot pack registry pin registry.pub.pem --trust-roots trust.json
  surefoot pack registry pin acme.pub.pem --trust-roots trust.json --pack acme/lint"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("key", metavar="PUBLIC_KEY", type=text, help="a PEM file")
    add("--trust-roots", metavar="FILE", type=text, required=True, help="the file to change")
    add(
        "--pack",
        metavar="ID",
        action="append",
        type=of_type(PackId),
        help="a pack that this key may sign; repeat it for more",
    )
    add_key_id(parser)
    add("--force", action="store_true", help="replace the registry's key")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    path, key = path_from(options, options.trust_roots), path_from(options, options.key)
    if options.pack:
        trust = pinning.pin_publisher(path, key, options.key_id, options.pack)
    else:
        trust = pinning.pin_registry(path, key, options.key_id, force=options.force)
    terminal.has_acted = True
    print_json(terminal, trust)
    return codes.DONE
