"""Packs in Citadel's format: reading, trusting, installing and running them."""
