"""Hooks for coding agents: installing them, and what runs when an agent calls one."""
