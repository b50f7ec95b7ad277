"""Keeps whole artifacts on disk, so that a later process need not load the compiler."""
