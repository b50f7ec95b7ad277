"""Induction-variable analysis: how the integers of a loop change from one iteration to the next.

    header(%i, %k):                     `induction_of`: %i runs over range(0, %n, 1)
      %more = less %i, %n               `step_of`: %i grows by 1
      branch %more, body(), done()
    body():
      %j = multiply %i, 3               `Slopes`: %j grows by 3 as %i grows by 1
      %hit = cast %is_hit {dtype=int64}
      %k2 = add %k, %hit else OVERFLOW  `StepBounds`: %k grows by 0 or 1
      %i2 = add %i, 1                   `slow_variables`: neither %i nor %k can reach 2**62
      jump header(%i2, %k2)

Bounds checks are removed on the strength of these answers, so each says what it promises about
overflow. Only int64 parameters of natural loops are followed, and anything else gives None.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from pijit.ir.analysis.control_flow import ControlFlow, Incoming, Loop, reach
from pijit.ir.graph import Edge, Op, Value, arguments_in
from pijit.ir.matching import MIRRORED, OPPOSITE, ORDERINGS, made_by, number, split_offset
from pijit.ir.traits import can_warn
from pijit.ir.types import BOOL, INT
from pijit.records import dataclass
from pijit.symbolic.linear import Linear

_LARGEST_STEP = 1 << 31
_DEEPEST_TRAIL = 12

# Getting from the largest start of a slow variable to its limit, in its largest steps, would take
# years at a step a nanosecond.
SLOW_LIMITS = (-(1 << 62), 1 << 62)
_LARGEST_SLOW_START, _LARGEST_SLOW_STEP = 1 << 56, 16


@dataclass(frozen=True)
class Induction:
    """The variable that controls a counted loop, which goes on while `index <test> limit`.

    `index` is a parameter of the header. It begins at `start`, moves by `step` towards the limit,
    and never wraps. The limit need not be invariant: it may be the length of a growing list.
    `inside` and `outside` are the header's edges.
    """

    index: Value
    start: Value
    limit: Value
    step: int
    test: str
    inside: Edge
    outside: Edge

    @property
    def inclusive(self) -> bool:
        """Whether the body also runs with the index at the limit."""
        return self.test.endswith("equal")

    @property
    def trip_count(self) -> int | None:
        """How many times the body runs, if the start and the limit are constants."""
        start, limit = number(self.start), number(self.limit)
        if start is None or limit is None:
            return None
        span = limit - start if self.step > 0 else start - limit
        last = span if self.inclusive else span - 1
        return max(0, last // abs(self.step) + 1)


def induction_of(loop: Loop) -> Induction | None:
    header = loop.header
    if len(loop.entries) != 1 or len(header.edges) != 2:
        return None
    (inside, outside), comparison = header.edges, made_by(header.terminator.operands[0], *ORDERINGS)
    if comparison is None or (inside.target in loop) == (outside.target in loop):
        return None
    test, (index, limit) = comparison.name, comparison.operands
    if outside.target in loop:
        test, inside, outside = OPPOSITE[test], outside, inside
    if index not in header.parameters:
        test, index, limit = MIRRORED[test], limit, index
    if index not in header.parameters or index.type != INT or limit.type != INT:
        return None
    step, direction = step_of(loop, index), 1 if test.startswith("less") else -1
    if step is None or not 0 < step * direction < _LARGEST_STEP:
        return None
    found = Induction(index, loop.start_of(index), limit, step, test, inside, outside)
    # A NumPy integer wraps, but not while it moves by one towards a limit that it never meets.
    is_numpys = any(value.op and can_warn(value.op) for value in loop.next_of(index))
    return None if is_numpys and (found.inclusive or abs(step) != 1) else found


def step_of(loop: Loop, parameter: Value) -> int | None:
    """The constant that every iteration adds to a parameter of the header. The sum may wrap."""
    (base, step), *others = set(map(split_offset, loop.next_of(parameter)))
    return step if base is parameter and not others else None


class Slopes:
    """Derived induction variables: the integers that are affine in the indices of some loops.

    A slope is a `Linear`, in which the factor of unknown n is what a value gains as `indices[n]`
    gains one. A product with an invariant that is not a constant has a negative unknown of its own.
    Slopes are those of exact arithmetic, so the caller must see to overflow.
    """

    def __init__(
        self,
        indices: Sequence[Value],
        is_invariant: Callable[[Value], bool],
        resolve: Callable[[Value], Value] = lambda value: value,
    ) -> None:
        self._is_invariant, self._resolve = is_invariant, resolve
        self._known: dict[Value, Linear | None] = {
            index: Linear(0, {level: 1}) for level, index in enumerate(indices)
        }

    def of(self, value: Value, depth: int = _DEEPEST_TRAIL) -> Linear | None:
        """The value's slope, or None if it is not affine."""
        value = self._resolve(value)
        if value.type != INT:
            return None
        if self._is_invariant(value):
            return Linear()
        if value not in self._known:
            op = made_by(value, "add", "subtract", "negative", "multiply")
            self._known[value] = self._derive(op, depth - 1) if op and depth else None
        return self._known[value]

    def constant(self, value: Value) -> Linear | None:
        """The value's slope, if all of it is known now."""
        slope = self.of(value)
        return slope if slope and min(slope.terms, default=0) >= 0 else None

    def _derive(self, op: Op, depth: int) -> Linear | None:
        first, last = self.of(op.operands[0], depth), self.of(op.operands[-1], depth)
        if first is None or last is None:
            return None
        if op.name == "negative":
            return -first
        if op.name != "multiply":
            return first + last if op.name == "add" else first - last
        if first.terms and last.terms:
            return None
        moving, factor = (first, op.operands[1]) if first.terms else (last, op.operands[0])
        if (known := number(self._resolve(factor))) is not None:
            return moving * known
        return Linear(0, {-len(self._known): 1}) if moving.terms else moving


# The least and the most that is added, or None if that is not known.
Bounds = tuple[float, float] | None


class StepBounds:
    """Bounds what one iteration adds to a variable that only has constants and bools added to it.

    Every addition on the way exits on overflow, so a variable that has bounds never wraps.
    """

    def __init__(self, flow: ControlFlow) -> None:
        self._flow = flow
        self._places = {p: (b, n) for b in flow.loop_of for n, p in enumerate(b.parameters)}
        self._bounds: dict[Value, Bounds] = {}

    def of(self, parameter: Value) -> Bounds:
        """For a parameter of a loop's header."""
        if parameter not in self._bounds:
            self._bounds[parameter] = self._find(parameter)
        return self._bounds[parameter]

    def _find(self, parameter: Value) -> Bounds:
        flow, places = self._flow, self._places
        loop = flow.loop_of[places[parameter][0]]
        # How far each value may be from the parameter.
        known: dict[Value, Bounds] = {parameter: (0, 0)}

        def across(merge: Value, edges: Sequence[Incoming], depth: int) -> Bounds:
            spans = [trace(edge.arguments[places[merge][1]], depth + 1) for _, edge in edges]
            found = [span for span in spans if span is not None]
            if len(found) < len(spans):
                return None
            return min(low for low, _ in found), max(high for _, high in found)

        def trace(value: Value, depth: int) -> Bounds:
            if value not in known:
                known[value] = None
                known[value] = follow(value, depth) if depth < _DEEPEST_TRAIL else None
            return known[value]

        def follow(value: Value, depth: int) -> Bounds:
            if value.op is not None:
                if not (value.op.exit and (step := _added_by(value.op))):
                    return None
                span = trace(value.op.operands[0], depth + 1)
                return span and (span[0] + step[0], span[1] + step[1])
            block = places[value][0] if value in places else None
            if block is None or block is loop.header or block not in loop:
                return None
            inner = flow.loop_of[block]
            if inner.header is not block:
                return across(value, flow.incoming[block], depth)
            # An inner loop may run any number of times.
            span = across(value, inner.entries, depth)
            each = span and self.of(value)
            if not (span and each):
                return None
            return span[0] if each[0] >= 0 else -math.inf, span[1] if each[1] <= 0 else math.inf

        return across(parameter, loop.back_edges, 0)


def _added_by(op: Op) -> tuple[int, int] | None:
    """What an op adds to its first operand, if that is a constant or a bool."""
    if op.name not in ("add", "subtract"):
        return None
    sign, step = 1 if op.name == "add" else -1, op.operands[1]
    if (widened := made_by(step, "cast")) and widened.operands[0].type == BOOL:
        return min(sign, 0), max(sign, 0)
    return None if (known := number(step)) is None else (sign * known, sign * known)


def slow_variables(flow: ControlFlow) -> set[Value]:
    """The block parameters that begin as modest constants and only ever move by small steps.

    They stay within `SLOW_LIMITS` for the life of any run, however their loops are nested.
    """
    arguments = {p: given for p, given in arguments_in(flow.blocks).items() if p.type == INT}
    readers: dict[Value, list[Value]] = defaultdict(list)
    for parameter, given in arguments.items():
        for source in reach(given, _slow_operands):
            if not (_slow_operands(source) or _is_modest(source)):
                readers[source].append(parameter)
    unbounded = [source for source in readers if source not in arguments]
    return arguments.keys() - reach(unbounded, readers.__getitem__)


def _slow_operands(value: Value) -> Sequence[Value]:
    """What the value is made from, if it is made by a small step or by a choice."""
    if choice := made_by(value, "where", "minimum", "maximum"):
        return choice.operands[-2:]
    if value.op and (step := _added_by(value.op)) and max(map(abs, step)) <= _LARGEST_SLOW_STEP:
        return value.op.operands[:1]
    return ()


def _is_modest(value: Value) -> bool:
    return (known := number(value)) is not None and abs(known) <= _LARGEST_SLOW_START
