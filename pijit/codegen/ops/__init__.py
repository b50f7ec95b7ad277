"""The code generation rule of each op, by family."""
