"""`pack run`: a journalled run of an installed pack, within what it and its operator allow.

Start with `starting`, which checks `terms` by `admitting`. `working` then does what `deciding`
says, given the `history`. Each of its `steps` has a `stage`, a `briefing` and a copy (`copying`),
and may leave `results`. A run ends in `artifacts`, `reporting` and `evidence`.
"""
