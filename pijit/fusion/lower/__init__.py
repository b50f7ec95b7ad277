"""Builds the loop nest of one op: its form, its loops, its elements and their indices."""
