"""The record: one journal, and the life cycle that every operation goes through.

Start with `lifecycle`, then `attempt` for one operation and `journal` for one process's hold.

- SQL: `writing` and `reading`, on the tables of `schema`. `database` is the interface of `sqlite`
  and `postgres/`. `shelf` is capture's own database.
- The state folder: `location`, `relocating`, `owners`, `reserve` and `disk`.
- Receipt files: `publishing` and `verifying`.
- Damage and signals: `losses`, `auditing` and `cancellation`.
- Telemetry: `tracing`.
"""
