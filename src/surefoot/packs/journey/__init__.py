"""Citadel's record of a run that was made elsewhere."""
