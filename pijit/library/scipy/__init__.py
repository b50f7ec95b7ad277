"""Rules for SciPy, which are registered only once the program has imported it."""
