"""Rules for Python's own numbers: operators, builtins, `math` and `cmath`."""
