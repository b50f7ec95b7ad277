"""Decides what to compile and when, from the work that CPython is counted to have done."""
