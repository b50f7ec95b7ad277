"""Automatic differentiation, from IR to IR.

Capture marks a region of the graph. Activity analysis finds the values in it that need a
derivative. Forward mode (JVP) gives those tangents, by ops that are linear in the tangents. Reverse
mode (VJP) does the same, and then transposes the linear ops into a backward graph. So each op has
one rule, on its row. Where a derivative cannot be had, GradientError is raised.
"""
