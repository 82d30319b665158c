"""List a registry's entries, each with its verdict. As in Citadel, this is `verify`."""

from surefoot.cli.pack.registry.verify import configure, run

__all__ = ["configure", "run"]

EXAMPLES = """examples:
  surefoot pack registry inspect --registry public/registry.json --trust-roots trust.json"""
