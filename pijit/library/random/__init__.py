"""Rules for the random streams of NumPy and Python."""
