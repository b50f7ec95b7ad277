"""Optimisations that need no knowledge of loops."""
