"""Packs in Citadel's format: reading, trusting, installing and running them.

- Reading: start with `pack`, then `contents`, `skills` and `source_tree`. `documents`, `collation`
  and `graphs` serve them, and `certifying` judges.
- Trust: `registry/` decides, and `publishing/` signs.
- Installing: `installing` and `uninstalling` change a `project` and its `index`. `bundled/` has our
  own packs.
- Running: `running/`, inside `sandbox/`. `journey/` records a run that was made elsewhere.
"""
