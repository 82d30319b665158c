"""MCP on standard input and output: a file server, and a relay that fences another server."""
