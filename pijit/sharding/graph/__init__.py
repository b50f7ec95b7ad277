"""One call of a sharded function, as nodes that are never changed."""
