"""Citadel's flags, and its way of printing: indented JSON, whatever `--json` says."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import Any

from surefoot.cli import codes
from surefoot.cli.arguments import text
from surefoot.cli.terminal import Terminal, inline
from surefoot.core.receipt import Receipt
from surefoot.packs.documents import indented

_FLAGS = {
    "root": ("DIR", "the source tree, with packs/ and skills/ (default: here)"),
    "project": ("DIR", "the project's folder"),
    "runtime": ("NAME", "claude-code or codex"),
    "digest": ("HEX", "the digest that the pack must have"),
    "version": ("V", "the version that must be the installed one"),
    "registry": ("FILE", "a signed registry that must vouch for the pack"),
    "trust-roots": ("FILE", "the keys that you trust"),
}
# What JSON leaves raw and a terminal may act on.
_CONTROLS = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def add_selector(parser: argparse.ArgumentParser) -> None:
    purpose = "a folder in the source tree, or the id or name of a pack there or bundled"
    parser.add_argument("pack", metavar="PACK", type=text, help=purpose)


def add_flags(
    parser: argparse.ArgumentParser, *used: str, needed: tuple[str, ...] = (), force: str = ""
) -> None:
    """Citadel takes each of its flags after any command, so the others are accepted unseen."""
    for name, (metavar, purpose) in _FLAGS.items():
        applies = name in used or name in needed
        parser.add_argument(
            f"--{name}",
            metavar=metavar,
            type=text if applies else str,
            required=name in needed,
            help=purpose if applies else argparse.SUPPRESS,
        )
    parser.add_argument("--force", action="store_true", help=force or argparse.SUPPRESS)


def path_from(options: argparse.Namespace, path: str | None) -> str:
    return os.path.abspath(os.path.join(options.start, path or "."))


def print_json(terminal: Terminal, value: object) -> None:
    try:
        content = indented(value).decode()
    except UnicodeEncodeError:  # a path or an argument that is not UTF-8
        import json

        content = json.dumps(value, indent=2) + "\n"
    terminal.say(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", content[:-1]))


def print_verdict(terminal: Terminal, verdict: Mapping[str, Any]) -> int:
    print_json(terminal, verdict)
    return codes.DONE if verdict["status"] == "passed" else codes.NEGATIVE


def print_outcome(terminal: Terminal, receipt: Receipt, result: object) -> int:
    """`result` is printed only if the transaction was kept."""
    terminal.has_acted = True
    terminal.warn(inline(f"{receipt.reason} Receipt: {receipt.id}"))
    if receipt.standing == "alive":
        print_json(terminal, result)
    elif terminal.as_json:
        fault = {name: receipt.metadata.get(name) for name in ("code", "path")}
        print_json(terminal, {"error": {**fault, "message": receipt.reason, "id": receipt.id}})
    return codes.of_receipt(receipt)
