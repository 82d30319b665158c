"""Copy a pack into a project's .citadel/packs, as one transaction.

Installing the same content again changes nothing. Other content with the same id
replaces what is installed. Prints the index entry; `surefoot undo` takes it back."""

import argparse

from surefoot.cli.pack.common import add_flags, add_selector, path_from, project_of, transact
from surefoot.cli.terminal import Terminal
from surefoot.packs.installing import InstallRequest, Terms

EXAMPLES = """examples:
  surefoot pack install ci-recovery --runtime claude-code
  surefoot pack install acme/lint --root ../our-packs --runtime codex \\
      --registry ../our-packs/registry.json --trust-roots ~/trust/trust.json"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_selector(parser)
    add_flags(
        parser,
        *("root", "project", "digest", "registry", "trust-roots"),
        needed=("runtime",),
        force="replace an installed copy that was modified, or change its runtime",
    )


def run(options: argparse.Namespace, terminal: Terminal) -> int:
    registry, trust = (p and path_from(options, p) for p in (options.registry, options.trust_roots))
    terms = Terms(options.runtime, options.digest, registry, trust, options.force)
    root = path_from(options, options.root)
    options.project = options.project or project_of(options)
    return transact(options, terminal, lambda site: InstallRequest(site, root, options.pack, terms))
