"""Gives an OSR entry virtual iterators, from the parts into which the real ones were taken."""

from __future__ import annotations

from pijit.capture.guards.inputs import Inputs, Source
from pijit.capture.state import State
from pijit.capture.values.nodes import Compound, Constant, ValueNode
from pijit.deopt.iterators import KINDS, Parts, data_of
from pijit.deopt.kinds import RANGE_ITERATOR


def adopt(inputs: Inputs, state: State, source: Source) -> ValueNode:
    if type(source.example) is not Parts:
        return inputs.wrap(source)
    guards, kind = inputs.guards, KINDS[source.example.kind]
    guards.has_class(source.register, Parts)
    guards.equals(inputs.item(source, 0).register, kind.name)
    held = inputs.item(source, 1)
    guards.length(held.register, len(held.example))
    parts = [adopt(inputs, state, inputs.item(held, index)) for index in range(len(held.example))]
    if kind is RANGE_ITERATOR and inputs.fix_value(inputs.item(held, 2)):
        parts[2] = Constant(held.example[2])
    return state.allocate(source.path, Compound(kind, tuple(parts), data_of(kind)))
