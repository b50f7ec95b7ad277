"""Keeps what a program can observe of CPython's objects: identities, lifetimes and frames."""
