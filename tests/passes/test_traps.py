"""Only the traps that are needed stay, and each finds the errors since the one before it."""

import numpy as np

from pijit.abi import ErrorMode
from pijit.ir.evaluator import Exited, evaluate
from pijit.ir.parser import parse_graph
from pijit.passes.scalar.traps import merge_traps

TEXT = """
b0(%x: float64, %out: float64[1]):
  %a: float64 = divide 1.0, %x {errors='warn'}
  trap else ERRSTATE s0(%x)
  %b: float64 = add %a, %a {errors='warn'}
  trap else ERRSTATE s0
  store %out, %b, 0
  %c: float64 = negative %b
  trap else ERRSTATE s1(%b)
  return %c
"""


def test_one_trap_is_left_before_the_store():
    graph = parse_graph(TEXT)
    graph.error_mode = ErrorMode.TRAPS
    merge_traps(graph)
    assert [op.name for op in graph.ops()][:4] == ["divide", "add", "trap", "store"]
    assert sum(op.name == "trap" for op in graph.ops()) == 1
    out = np.ones(1)
    with np.errstate(divide="raise"):
        assert isinstance(evaluate(graph, 0.0, out), Exited) and out[0] == 1
    with np.errstate(divide="ignore", over="raise"):
        assert evaluate(graph, 0.0, out) == (-np.inf,) and out[0] == np.inf
