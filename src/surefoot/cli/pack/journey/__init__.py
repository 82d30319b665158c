"""Keep Citadel's record of a run made elsewhere, in .planning. Nothing is run or checked."""

VERBS = {
    "start": "record that a run of a pack has begun",
    "complete": "record how each of its steps ended",
}
EXAMPLES = """examples:
  surefoot pack journey start --run-id run-7 --pack packs/lint --runtime codex
  surefoot pack journey complete --run-id run-7 --evidence evidence.json"""
