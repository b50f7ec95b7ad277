"""Facts about a graph that several stages need: control flow, aliases and induction variables."""
