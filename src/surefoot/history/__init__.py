"""Questions about past receipts: which ones, and what keeps failing."""
