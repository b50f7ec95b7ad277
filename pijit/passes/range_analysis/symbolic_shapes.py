"""Gives the sizes of a graph's arrays as symbols."""

from __future__ import annotations

from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Graph, Value
from pijit.passes.range_analysis.analysis import Ranges
from pijit.passes.range_analysis.queries import LONGEST_IN_MEMORY
from pijit.symbolic import arithmetic as ints
from pijit.symbolic.integers import Int, IntSymbol, Relation
from pijit.symbolic.linear import Linear

# A bound this far out comes from the width of the machine's integers, and tells a reader nothing.
_AS_GOOD_AS_INFINITE = LONGEST_IN_MEMORY >> 16


class Shapes:
    """Equal sizes get one symbol, and one that follows from a declared symbol is related to it."""

    def __init__(self, graph: Graph) -> None:
        flow = ControlFlow(graph)
        self._ranges, self._homes, self._entry = Ranges(graph, flow), flow.homes(), graph.entry
        self._declared = {
            form: symbol
            for symbol, form in self._ranges.forms.items()
            if isinstance(symbol, IntSymbol) and form.terms
        }
        self._symbols: dict[tuple[Linear, object], Int] = {}

    def shape_of(self, array: Value) -> tuple[Int, ...]:
        sizes = [self._ranges.size(array, axis) for axis in range(array.array.ndim)]
        return tuple(self._symbol(size, array) for size in sizes)

    def _symbol(self, form: Linear, owner: Value) -> Int:
        if form in self._declared:
            return self._declared[form]
        found = self._ranges.after(self._homes.get(owner, self._entry)).symbol(form)
        if isinstance(found, int):
            return found
        low = max(found.low, 0)
        high = found.high if found.high < _AS_GOOD_AS_INFINITE else float("inf")
        symbol = ints.between(low, high, found.divisor, found.remainder, self._relation(form))
        return self._symbols.setdefault((form, (low, high)), symbol)

    def _relation(self, form: Linear) -> Relation | None:
        for theirs, base in self._declared.items():
            if theirs.terms.keys() == form.terms.keys():
                unknown = next(iter(form.terms))
                scale, rest = divmod(form.terms[unknown], theirs.terms[unknown])
                if not rest:
                    return Relation(base, scale, form.constant - theirs.constant * scale)
        return None


def infer(graph: Graph) -> Shapes:
    return Shapes(graph)
