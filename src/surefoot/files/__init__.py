"""File changes: from a patch or plan to a settled transaction."""
