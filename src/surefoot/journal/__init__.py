"""The record: one journal, and the life cycle that every operation goes through."""
