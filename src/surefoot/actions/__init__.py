"""Outward actions: recorded before they are sent, and never sent twice on a guess."""
