"""Shell commands that an operation runs."""
