"""Adapters for agent frameworks. Each is an extra, and loads only when it is imported."""
