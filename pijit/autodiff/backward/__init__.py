"""Reverse mode: the backward graph, and what the forward run must keep for it."""
