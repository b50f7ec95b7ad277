"""Derivatives, from IR to IR.

Capture marks a region of the graph. Forward mode gives its active values tangents, by linear ops.
Reverse mode does the same, and then transposes those ops into a backward graph.
"""

from pijit.autodiff.expansion import differentiate

__all__ = ["differentiate"]
