"""The `pijit` command and the tools behind it."""
