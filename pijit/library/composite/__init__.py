"""Rules for NumPy functions that are written in terms of the core rules."""
