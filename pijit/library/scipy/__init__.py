"""Rules for SciPy, which are registered by name, so that it need not be imported."""
