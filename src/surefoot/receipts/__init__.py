"""Receipts: their hash chain, and the daily files that hold them."""
