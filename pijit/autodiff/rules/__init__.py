"""Derivatives of the library functions that native code calls rather than generates."""
