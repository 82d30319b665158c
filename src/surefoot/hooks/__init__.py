"""Hooks for coding agents: installing them, and what runs when an agent calls one.

- Installing: `installing` puts `handlers` into an agent's `settings`, and notes its `enrolment`.
- Each call: `entry` reads `payloads`, and `relaying` passes them to capture.
- Both: `agents`.
"""
