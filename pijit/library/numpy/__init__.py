"""The core rules for NumPy, which emit ops directly."""
