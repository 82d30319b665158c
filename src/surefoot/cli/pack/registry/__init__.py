"""Registries: signed lists of packs and of revocations, and the trust files that check them."""

VERBS = {
    "verify": "check a registry and each entry against a trust file",
    "inspect": "the same as verify",
    "pin": "add a key to a trust file, or start one",
    "unpin": "take a publisher's key out of a trust file",
    "build": "start a registry, or add signed entries to one",
    "revoke": "withdraw a version, a pack or a publisher",
}
EXAMPLES = """examples:
  surefoot pack registry verify --registry public/registry.json --trust-roots trust.json
  surefoot pack registry build lint.entry.json --registry public/registry.json \\
      --trust-roots trust.json --key registry.key"""
