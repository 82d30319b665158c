"""The tools of those who write packs, sign them, keep a registry or choose whom to trust."""
