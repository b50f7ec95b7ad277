"""Follows differentiated values through Python objects, and checks for those that it cannot."""
