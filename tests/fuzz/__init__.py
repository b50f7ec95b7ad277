"""Differential tests on generated programs."""
