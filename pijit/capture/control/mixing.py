"""Joins states that differ only in which numbers are ints and which are floats.

    a = 0 if p else 0.5          four versions of what follows
    b = 0 if q else 1.5          become one, where a and b are mixed numbers

Two versions are kept apart, since each then knows its classes, as in a sum that starts at 0.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import replace

from pijit.capture.state import State
from pijit.capture.tracer import Tracer
from pijit.capture.values.mixed_numbers import is_mixed, mix
from pijit.capture.values.nodes import Compound, Ref, ValueNode, as_number
from pijit.deopt.kinds import CELL, DICT, INSTANCE, LIST, MIXED, TUPLE
from pijit.ir.types import FLOAT, INT

Path = tuple[Hashable, ...]
MOST_UNMIXED_VERSIONS = 2


def _change_numbers(state: State, change: Callable[[Path, ValueNode], ValueNode]) -> None:
    """Put `change(path, node)` for what the live variables and their virtual containers hold."""
    seen: set[Ref] = set()

    def visit(path: Path, node: ValueNode) -> ValueNode:
        if isinstance(node, Ref) and node not in seen:
            seen.add(node)
            if (contents := visit(path, state.heap[node])) is not state.heap[node]:
                state.update(node, contents)
        if not (isinstance(node, Compound) and node.kind in (TUPLE, LIST, DICT, INSTANCE, CELL)):
            return change(path, node)
        parts = tuple(visit((*path, n), part) for n, part in enumerate(node.parts))
        if parts == node.parts:
            return node
        return replace(node, parts=parts, origin=node.origin or state.boxes.get(node))

    for depth, frame in enumerate(frames := list(state.frames)):
        names = sorted(frame.live() & frame.locals.keys())
        variables = frame.locals | {
            name: visit((depth, name), frame.locals[name]) for name in names
        }
        stack = [visit((depth, n), node) for n, node in enumerate(frame.stack)]
        if variables != frame.locals or stack != frame.stack:
            frames[depth] = frame.holding(variables, stack)
    state.frames = frames


def paths_to_mix(states: Sequence[State], is_eager: bool = False) -> set[Path]:
    """Where the states, which are all of different structures, hold numbers of several sorts."""
    sorts: dict[Path, set[Hashable]] = collections.defaultdict(set)

    def note(path: Path, node: ValueNode) -> ValueNode:
        if is_mixed(node):
            sorts[path].add(MIXED)
        elif (number := as_number(node)) and number.value.type in (INT, FLOAT):
            sorts[path].add(number.value.type)
        return node

    for state in states:
        _change_numbers(state, note)
    are_many = is_eager or len(states) > MOST_UNMIXED_VERSIONS
    return {
        path for path, found in sorts.items() if len(found) > 1 and (are_many or MIXED in found)
    }


def mix_numbers(t: Tracer, state: State, paths: Set[Path]) -> None:
    t.enter(state)
    _change_numbers(state, lambda path, node: (path in paths and mix(t, node)) or node)
