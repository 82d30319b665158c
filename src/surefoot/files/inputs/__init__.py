"""The formats in which a change arrives, and what each does to bytes. No I/O."""
