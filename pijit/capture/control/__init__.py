"""Control flow: conditions, joins, loops and recursion."""
