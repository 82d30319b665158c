"""Conversations with a model, journalled so that an agent can resume after a crash.

Start with `conversation`, then `run`. `chain` reads and seals events, `transcript` folds them, and
`reporting` ends a run. A run calls `tools` and `file_tools`, in a provider's `dialects`.
"""
