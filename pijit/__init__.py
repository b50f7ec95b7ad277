"""Unchanged Python and NumPy, at the speed of tuned C."""
