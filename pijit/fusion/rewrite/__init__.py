"""Rewrites before and after fusion that keep a graph's meaning and cut its memory traffic."""
