"""Packs: versioned workflows with their permissions, checks and stopping conditions."""

VERBS = {
    "list": "list the packs of a source tree",
    "inspect": "describe a pack, with its digest",
    "verify": "check a pack's files, and its digest or runtime",
    "certify": "say what evidence there is that a pack works",
    "install": "copy a pack into a project, as one transaction",
    "installed": "list a project's packs",
    "uninstall": "remove a pack from a project",
    "run": "run an installed pack, within what it declares",
    "new": "start a pack of your own",
    "keygen": "make a signing key",
    "sign": "pin a pack's skills, and sign it as its publisher",
    "registry": "verify, build or change a signed registry",
    "journey": "keep Citadel's record of a run made elsewhere",
}
EXAMPLES = """examples:
  surefoot pack install ci-recovery --runtime claude-code
  surefoot pack run ci-recovery --help
  surefoot pack registry verify --registry registry.json --trust-roots ../trust.json"""
