"""Withdraw a version, a pack or all of a publisher's packs, and sign the registry again.

It takes effect for each user when they next install or run with that registry."""

import argparse

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.pack.common import path_from, print_json
from surefoot.cli.pack.registry.arguments import add_key, of_type, optional_path
from surefoot.cli.terminal import Terminal
from surefoot.packs.documents import PackId, Token, Version
from surefoot.packs.publishing import keys, registries
from surefoot.packs.registry.records import Reason

EXAMPLES = """examples:
  surefoot pack registry revoke acme/lint@1.2.0 --reason BAD_BUILD --registry registry.json
  surefoot pack registry revoke acme/lint --reason RETIRED --registry registry.json
  surefoot pack registry revoke acme --reason KEY_LOST --registry registry.json"""


def _target(value: str) -> tuple[str, str | None]:
    name, at, version = value.partition("@")
    of_type(PackId if at or "/" in name else Token)(name)
    return name, of_type(Version)(version) if at else None


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="PUBLISHER[/NAME[@VERSION]]", type=_target, help="what to withdraw")
    add("--reason", metavar="CODE", type=of_type(Reason), required=True, help="such as BAD_BUILD")
    add("--registry", metavar="FILE", type=text, required=True, help="the file to change")
    add_key(parser, keys.REGISTRY)


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    path, key_path = path_from(options, options.registry), optional_path(options, options.key)
    name, version = options.target
    result = registries.revoke(path, name, version, options.reason, key_path=key_path)
    terminal.has_acted = True
    print_json(terminal, result)
    if not result["revoked"]:
        terminal.warn("The revocation is recorded, but matches no entry yet. Check its spelling.")
    return codes.DONE
