"""Records what other programs do to a workspace, by snapshots before and after."""
