"""What belongs to the user rather than to a workspace: keys, sealing and settings."""
