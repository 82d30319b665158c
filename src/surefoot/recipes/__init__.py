"""Recipes: generated files, kept in step with their generator and never over a hand edit.

Start with `syncing`. It reads `sources` and the `manifest`, and `reconciling` drafts what
`deciding` says of each file, or of each of its `blocks`. `advancing` then writes the manifest.
"""
