"""Finds the integers that start modest and only ever move by small steps.

Such a tally cannot overflow in the life of any run, however its loops are nested: getting from
2**56 to 2**62 in steps of 16 would take years at a step a nanosecond.
"""

from __future__ import annotations

from collections import defaultdict

from pijit.ir.dominance import ControlFlow
from pijit.ir.graph import Value
from pijit.ir.matching import made_by, number
from pijit.ir.types import INT
from pijit.passes.drifts import step_range
from pijit.passes.parameters import arguments_of

TALLY_LIMITS = (-(1 << 62), 1 << 62)

_LARGEST_START = 1 << 56
_LARGEST_STEP = 16


def find_tallies(flow: ControlFlow) -> set[Value]:
    """The block parameters that are tallies."""
    tallies: set[Value] = set()
    readers: dict[Value, list[Value]] = defaultdict(list)
    for parameter, arguments in arguments_of(flow).items():
        if parameter.type == INT:
            tallies.add(parameter)
            for source in _sources(list(arguments)):
                readers[source].append(parameter)
    failed = [source for source in readers if source not in tallies]
    while failed:
        for reader in readers.pop(failed.pop(), ()):
            tallies.discard(reader)
            failed.append(reader)
    return tallies


def _sources(values: list[Value]) -> set[Value]:
    """Where the values come from by small steps and choices, leaving out modest constants."""
    seen: set[Value] = set()
    sources: set[Value] = set()
    while values:
        if (value := values.pop()) in seen:
            continue
        seen.add(value)
        step = value.op and step_range(value.op)
        if value.op and step and max(map(abs, step)) <= _LARGEST_STEP:
            values.append(value.op.operands[0])
        elif choice := made_by(value, "where", "minimum", "maximum"):
            values += choice.operands[-2:]
        elif (known := number(value)) is None or abs(known) > _LARGEST_START:
            sources.add(value)
    return sources
