"""Receipts: their hash chain, and the daily files that hold them.

Start with `chain`. `folder`, `lines` and `records` read the files. `verifying` holds them to
`links`, and `standing` builds on it. `sealing` signs, in an `envelope`. `ocel` and `table` export.
"""
