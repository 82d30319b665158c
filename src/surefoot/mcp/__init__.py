"""MCP on standard input and output: a file server, and a relay that fences another server.

- The file server: start with `file_server` and its `catalogue` of `arguments`. The tools are in
  `reading`, `listing` and `writing`, with `checks`, `diffs`, `globs` and `history`. Every path
  passes `folders`.
- The relay: start with `relay`. `gate` sends each write to the `upstream` server as a `tool_call`,
  and answers with `verdicts`.
- Both: `stdio` and `results`.
"""
