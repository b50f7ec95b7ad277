"""Decides when to compile, keeps what was compiled, and handles its exits."""
