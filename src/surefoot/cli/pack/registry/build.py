"""Start a registry, or add signed entries to one, and sign it.

Each new entry must verify against the trust file. An existing registry keeps its
entries and revocations, and a published version keeps its digest."""

import argparse

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.pack.common import path_from, print_json
from surefoot.cli.pack.registry.arguments import add_key, of_type, optional_path
from surefoot.cli.terminal import Terminal
from surefoot.packs.documents import Token
from surefoot.packs.publishing import keys, registries

EXAMPLES = """examples:
  surefoot pack registry build entries/*.json --registry public/registry.json \\
      --id acme --trust-roots trust.json --key ~/keys/registry.key
  surefoot pack registry build --registry public/registry.json \\
      --trust-roots trust.json --key new.key --previous-key old.pub.pem"""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("entries", metavar="ENTRY", nargs="*", type=text, help="a file from `surefoot pack sign`")
    add("--registry", metavar="FILE", type=text, required=True, help="the file to make or extend")
    add("--trust-roots", metavar="FILE", type=text, required=True, help="the keys that you trust")
    add("--id", metavar="ID", type=of_type(Token), help="the id, which a new registry needs")
    add_key(parser, keys.REGISTRY)
    add("--previous-key", metavar="FILE", type=text, help="after a rotation, the old public key")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    result = registries.build(
        path_from(options, options.registry),
        [path_from(options, each) for each in options.entries],
        trust_roots=path_from(options, options.trust_roots),
        registry_id=options.id,
        key_path=optional_path(options, options.key),
        previous_key=optional_path(options, options.previous_key),
    )
    terminal.has_acted = True
    print_json(terminal, result)
    return codes.DONE
