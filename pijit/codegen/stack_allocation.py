"""Escape analysis for small arrays, which go on the stack, and the alias regions that LLVM is told.

A small array stays on the stack unless something may keep it. A block parameter has a home there
too, into which an argument is copied when that argument dies on the edge, so nothing can tell the
copy from the original. Such a parameter is `mixed` if it may also be given an array that has an
owner: its owner is then null exactly when it is in its home.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from pijit.codegen.refcounts import Ownership
from pijit.codegen.rules import Gives, Rule
from pijit.ir.analysis.control_flow import ControlFlow, reach
from pijit.ir.graph import Op, Value, arguments_in
from pijit.ir.types import Array
from pijit.settings import Optimisation

_MOST_ELEMENTS = 512
_MOST_CARRIED = 64  # beyond this, copying costs more than taking a buffer from a free list
_STACK_BYTES = 48 * 1024


def element_count(array: Array) -> int:
    """The number of elements, or 0 if that is not known now."""
    return math.prod(size or 0 for size in array.shape)


def _common(paths: list[list[str]]) -> list[str]:
    levels = zip(*paths, strict=False)
    return [level[0] for level in itertools.takewhile(lambda names: len(set(names)) == 1, levels)]


class Placement:
    """`local` are the roots that may be on the stack, of which `mixed` may also be elsewhere."""

    def __init__(self, flow: ControlFlow, rules: Mapping[Op, Rule], ownership: Ownership) -> None:
        self._flow, self._rules, self._ownership = flow, rules, ownership
        passed = arguments_in(flow.blocks).items()
        self._passed = {p: arguments for p, arguments in passed if isinstance(p.type, Array)}
        self.local = self._candidates() if Optimisation.STACK_ARRAYS.is_on else set()
        self._remove_escaping()
        homes = self.local & self._passed.keys()
        self.mixed = self._spread({p for p in homes if not self.local.issuperset(self._passed[p])})
        self.regions = self._find_regions()

    def _candidates(self) -> set[Value]:
        room, found = _STACK_BYTES, set()
        for value in self._ownership.roots:
            if not (isinstance(value.type, Array) and self._ownership.owns(value)):
                continue
            if value.op:
                most = _MOST_ELEMENTS if self._rules[value.op].gives is Gives.ALLOCATED else 0
            else:
                most = _MOST_CARRIED if value.type.is_packed else 0
            count = element_count(value.type)
            if 0 < count <= most and count * value.dtype.itemsize <= room:
                room -= count * value.dtype.itemsize
                found.add(value)
        return found

    def _remove_escaping(self) -> None:
        ownership, root = self._ownership, self._ownership.root
        for block in self._flow.blocks:
            # In a block that ends the run, an older array is moved to the heap when it is kept.
            made_here = set() if block.edges else set(block.ops)
            for op in block.ops:
                for kept in map(root, op.operands if self._rules[op].keeps else ()):
                    if kept and (block.edges or kept.op in made_here):
                        self.local.discard(kept)
            for edge in block.edges:
                dropped, sources = ownership.dropped(block, edge), list(map(root, edge.arguments))
                for argument, source in zip(edge.arguments, sources, strict=True):
                    if source in self.local and not (
                        argument is source and source in dropped and sources.count(source) == 1
                    ):
                        self.local.discard(source)

        def sources_of(parameter: Value) -> set[Value]:
            if ownership.owns(parameter) and not ownership.is_used(parameter):
                return set()
            return self.local.intersection(map(root, self._passed.get(parameter, ())))

        self.local -= reach(self._passed.keys() - self.local, sources_of)
        # A parameter that no local array can reach needs no home.
        self.local = self._spread({value for value in self.local if value.op})

    def _spread(self, values: set[Value]) -> set[Value]:
        """These values, and the local parameters that they reach."""
        homes = self.local & self._passed.keys()
        return reach(values, lambda value: [p for p in homes if value in self._passed[p]])

    def _find_regions(self) -> dict[Value, str]:
        """A parameter's alias region is the smallest that holds those of its arguments."""
        paths = {value: ["data", "input"] for value in self._flow.blocks[0].parameters}
        changed = True
        while changed:
            changed = False
            for block in self._flow.blocks:
                for parameter in block.parameters:
                    known = [paths[v] for v in self._passed.get(parameter, ()) if v in paths]
                    if known and (path := _common(known)) != paths.get(parameter):
                        paths[parameter], changed = path, True
                for op in block.ops:
                    for result in (v for v in op.results if isinstance(v.type, Array)):
                        gives = self._rules[op].gives
                        if gives is Gives.VIEW and isinstance(op.operands[0].type, Array):
                            paths[result] = paths[op.operands[0]]
                        elif result not in paths:
                            is_new = gives is Gives.ALLOCATED
                            paths[result] = ["data", "own", str(len(paths))] if is_new else ["data"]
        return {value: ".".join(path) for value, path in paths.items()}
