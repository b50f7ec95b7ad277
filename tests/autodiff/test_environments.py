"""Environment conversion, with the evaluator before it as the oracle."""

import numpy as np
import pytest

import pijit
from pijit.autodiff.environments import convert_environments
from pijit.errors import CompilerError
from pijit.ir.evaluator import evaluate
from pijit.ir.parser import parse_graph
from pijit.ir.verifier import verify

X = np.arange(3.0)

LOCAL = """
entry(%x: float64[3]):
  %e = env_new
  env_add %e, %x {key='w'}
  env_add %e, %x {key='w'}
  jump rest()
rest():
  %w = env_get %e, %x {key='w'}
  %unused = env_get %e, 0.0 {key='b'}
  return %w, %unused
"""


def test_an_environment_leaves_only_its_sums():
    convert_environments(graph := parse_graph(LOCAL))
    verify(graph)
    np.testing.assert_equal(evaluate(graph, X), evaluate(parse_graph(LOCAL), X))
    assert [op.name for op in graph.ops()] == ["add", "jump", "return"]


@pytest.mark.parametrize("use", ["return %e", "env_add %e, 1.0 {key='w'}\nreturn"])
def test_an_environment_that_escapes_its_block_is_an_error(use):
    with pytest.raises(CompilerError, match="escapes"):
        convert_environments(parse_graph(f"entry():\n%e = env_new\njump rest()\nrest():\n{use}"))


def test_the_gradients_of_weights_pay_nothing_for_their_environment(graph_of):
    weight = X + 1
    gradient = pijit.grad(lambda x: x @ weight, weights=[weight])
    names = {op.name for op in graph_of(lambda x: gradient(x), X).ops()}
    assert not any(name.startswith(("env_", "dict_", "list_")) for name in names)


def test_weights_in_a_recursion():
    weight, unused = X + 1, np.ones(2)

    def power(x, n):
        return x if n == 0 else weight * power(x, n - 1)

    gradient = pijit.grad(lambda x, n: power(x, n).sum(), weights=(weight, unused))
    np.testing.assert_equal(gradient(X, 4), (weight**4, (4 * weight**3 * X, np.zeros(2))))
