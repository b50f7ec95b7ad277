"""Environment conversion, with the evaluator before it as the oracle."""

import sys

import numpy as np
import pytest

import pijit
from pijit.autodiff.heap import environments
from pijit.autodiff.heap.environments import Holds, convert_environments, number_keys
from pijit.driver import pipeline
from pijit.errors import CompilerError
from pijit.ir.evaluator import Exited, evaluate
from pijit.ir.parser import parse_graph
from pijit.ir.verifier import verify
from pijit.runtime import _native

X = np.arange(3.0)

LOCAL = """
entry(%x: float64[3], %n: int64):
  %outer = env_new
  %inner = env_new
  env_set %outer, <None> {key='effect'}
  env_set %outer, %inner {key='layer'}
  env_add %inner, %x {key='layer.w'}
  env_add %inner, %x {key='layer.w'}
  %pair = make_tuple %inner, %outer
  %second = object_item %pair, 1
  %blank = env_new
  %found = env_get %second, %blank {key='layer'}
  %w = env_get %found, %x {key='layer.w'}
  %unused = env_get %found, 0.0 {key='layer.b'}
  return %w, %unused
"""

ESCAPING = """
entry(%x: float64[3], %n: int64):
  %all = list_new {type=type list['(no)'(int64, object)]}
  %total = env_new
  jump head(0, %total)
head(%i: int64, %sum: object):
  %more = less %i, 3
  branch %more, body(), done()
body():
  %one = env_new
  env_set %one, %x {key='w'}
  env_set %one, %sum {key='parent'}
  env_add %sum, %x {key='w'}
  list_append %all, %i, %one
  %next = add %i, 1
  jump head(%next, %sum)
done():
  %at = bound %n, 3 else BOUNDS s()
  %j, %chosen = list_get %all, %at
  %parent = env_get %chosen, %chosen {key='parent'}
  %w = env_get %parent, %x {key='w'}
  %unused = env_get %parent, 0.0 {key='b'}
  return %w, %unused
"""


def converted(text):
    graph = parse_graph(text)
    convert_environments(graph)
    verify(graph)
    np.testing.assert_equal(evaluate(graph, X, 1), evaluate(parse_graph(text), X, 1))
    return graph


def test_keys_become_dense_and_accesses_say_what_they_hold():
    number_keys(graph := parse_graph(ESCAPING))
    found = {(op.attrs["key"], op.attrs["holds"]) for op in graph.ops() if "key" in op.attrs}
    assert found == {(0, Holds.ARRAY), (1, Holds.ENVIRONMENT), (2, Holds.NUMBER)}


def test_an_environment_that_does_not_escape_leaves_nothing():
    assert [op.name for op in converted(LOCAL).ops()] == ["add", "return"]


def test_other_environments_become_handles():
    graph = converted(ESCAPING)
    assert not any(op.name.startswith("env_") for op in graph.ops())
    assert isinstance(evaluate(graph, X, 5), Exited)


def test_handles_release_what_they_hold_on_every_path():
    pipeline.optimise(graph := converted(ESCAPING))
    run, x = pipeline.build(graph).code.load(), X.copy()
    before = sys.getrefcount(x)
    np.testing.assert_array_equal(run(x, 1)[0], 3 * X)
    assert isinstance(run(x, 5), _native.Exit)
    assert sys.getrefcount(x) == before


def test_a_handle_is_never_returned():
    with pytest.raises(CompilerError, match="escapes"):
        convert_environments(parse_graph("entry():\n%e = env_new\nreturn %e"))


def test_the_gradients_of_weights_pay_nothing_for_their_environment(graph_of):
    weight = X + 1
    gradient = pijit.grad(lambda x: x @ weight, weights=[weight])
    names = {op.name for op in graph_of(lambda x: gradient(x), X).ops()}
    assert not any(name.startswith(("env_", "dict_", "list_")) for name in names)


@pytest.mark.parametrize("dissolves", [True, False])
def test_weights_in_a_recursion_by_values_and_by_handles(dissolves, monkeypatch):
    """A recursion is one graph, so its environment is made a handle only if that is forced."""
    if not dissolves:
        monkeypatch.setattr(environments, "_dissolve", lambda graph: False)
    weight, unused = X + 1, np.ones(2)

    def power(x, n):
        return x if n == 0 else weight * power(x, n - 1)

    gradient = pijit.grad(lambda x, n: power(x, n).sum(), weights=(weight, unused))
    np.testing.assert_equal(gradient(X, 4), (weight**4, (4 * weight**3 * X, np.zeros(2))))
