"""What is known of a loop's integers."""

import pytest

from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.analysis.induction import Slopes, StepBounds, induction_of, slow_variables
from pijit.ir.parser import parse_graph

COUNTED = """
entry():
  jump head({start})
head(%i: int64):
  %more = {test}
  branch %more, {edges}
body():
  %next = add %i, {step} {errors}
  jump head(%next)
done():
  return
"""

DERIVED = """
entry(%n: int64, %hit: bool):
  jump head(0, 0, %n, 0)
head(%i: int64, %count: int64, %given: int64, %fast: int64):
  %more = less %i, %n
  branch %more, body(), done()
body():
  %triple = multiply %i, 3
  %down = subtract %i, %triple
  %scaled = multiply %n, %i
  %also_scaled = multiply %i, %n
  %gap = subtract %scaled, %also_scaled
  %square = multiply %i, %i
  %one = cast %hit {dtype=int64}
  %counted = add %count, %one {errors='exit'} else OVERFLOW s()
  %moved = add %given, 1
  %far = subtract %fast, 1000 {errors='exit'} else OVERFLOW s
  %next = add %i, 1
  jump head(%next, %counted, %moved, %far)
done():
  return
"""


def induction(start, test, step, edges="body(), done()", errors=""):
    text = COUNTED.format(start=start, test=test, step=step, edges=edges, errors=errors)
    return induction_of(ControlFlow(parse_graph(text)).loops[0])


@pytest.mark.parametrize(
    ("start", "test", "step", "edges", "indices"),
    [
        (0, "less %i, 10", 3, "body(), done()", range(0, 10, 3)),
        (0, "less_equal %i, 9", 3, "body(), done()", range(0, 10, 3)),
        (0, "greater 9, %i", 3, "body(), done()", range(0, 9, 3)),
        (9, "less %i, 1", -2, "done(), body()", range(9, 0, -2)),
        (9, "less %i, 1", 1, "body(), done()", range(0)),
    ],
)
def test_the_trip_count_is_that_of_the_range(start, test, step, edges, indices):
    found = induction(start, test, step, edges)
    assert (found.step, found.trip_count) == (step, len(indices))


def test_an_index_that_may_wrap_controls_no_loop():
    assert induction(0, "less %i, 10", -1) is None
    assert induction(0, "less %i, 10", 1, errors="{errors='warn'}")
    assert induction(0, "less %i, 10", 2, errors="{errors='warn'}") is None
    assert induction(0, "less_equal %i, 10", 1, errors="{errors='warn'}") is None


def test_slopes_are_constant_unknown_or_absent():
    flow = ControlFlow(parse_graph(DERIVED))
    (loop,), homes = flow.loops, flow.homes()
    slopes = Slopes(loop.header.parameters[:1], lambda value: homes.get(value) not in loop)
    triple, down, scaled, _, gap, square = (op.result for op in loop.blocks[1].ops[:6])
    assert [slopes.constant(value).terms for value in (triple, down)] == [{0: 3}, {0: -2}]
    assert all(slopes.of(value) and not slopes.constant(value) for value in (scaled, gap))
    assert slopes.of(square) is None


def test_steps_are_bounded_only_through_checked_additions():
    flow = ControlFlow(parse_graph(DERIVED))
    parameters = flow.loops[0].header.parameters
    assert list(map(StepBounds(flow).of, parameters)) == [None, (0, 1), None, (-1000, -1000)]
    assert slow_variables(flow) == set(parameters[:2])
