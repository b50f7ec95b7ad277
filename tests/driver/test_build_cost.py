"""The estimate of a build's time follows the kind and the number of a graph's ops."""

from pijit.driver.build_cost import build_seconds
from pijit.ir.builder import Builder
from pijit.ir.graph import Graph
from pijit.ir.types import FLOAT, fresh


def estimate(type, count):
    builder = Builder(Graph("sums"))
    value = builder.input(type)
    for _ in range(count):
        value = builder.value("divide", value, value)
    builder.emit("return", value)
    return build_seconds(builder.graph)


def test_a_longer_graph_costs_more():
    assert 0 < estimate(FLOAT, 10) < estimate(FLOAT, 1000) / 5


def test_ops_on_arrays_cost_more_than_ops_on_scalars():
    assert estimate(fresh(FLOAT.dtype, [None]), 100) > 2 * estimate(FLOAT, 100)
