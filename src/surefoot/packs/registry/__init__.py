"""Signed registries: their files, whom to trust, and what was revoked before."""
