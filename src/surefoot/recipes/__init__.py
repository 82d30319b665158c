"""Recipes: generated files, kept in step with their generator and never over a hand edit."""
