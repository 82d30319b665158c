"""Faults injected from outside the product, and checks that share no code with it."""
