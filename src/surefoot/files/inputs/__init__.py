"""The formats in which a change arrives, and what each does to bytes. No I/O.

Start with `reading`, which picks a parser. Parsers make `steps`.

- Plans: `plans`, and `editing` for one edit.
- Diffs: `mail` and `diffs` parse, with `headers`, `names`, `quoting` and `diff_hunks`.
  `diff_planning` applies them, with `patching` and `binary`.
- Envelopes: `envelopes`.
- Shared: `hunks`, `placing`, `lines`, `targets`, and `explaining` for refusals.
"""
