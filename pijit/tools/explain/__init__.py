"""Reports of what became of a function: `pijit.explain`, and the command of the same name."""
