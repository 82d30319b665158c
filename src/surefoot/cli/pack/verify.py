"""Check that a pack is well formed, and that it has a digest or supports a runtime.

Exits with 1 if a check fails."""

import argparse

from surefoot.cli.pack.common import add_flags, add_selector, pack_or_fault, print_verdict
from surefoot.cli.terminal import Terminal
from surefoot.packs.certifying import verify

EXAMPLES = """examples:
  surefoot pack verify packs/lint
  surefoot pack verify acme/lint --runtime codex --digest "$DIGEST\""""


def configure(parser: argparse.ArgumentParser) -> None:
    add_selector(parser)
    add_flags(parser, "root", "runtime", "digest")


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    return print_verdict(terminal, verify(pack_or_fault(options), options.runtime, options.digest))
