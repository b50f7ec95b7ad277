"""Reference counting by liveness: which values own a reference, and where each is released.

Every value that refers to memory has a root: the value whose reference keeps it alive, or None if
the caller's does. A use of a value, by an op, a snapshot or an edge, is a use of its root. A
backward liveness analysis of the roots then puts each release after the last use.

    %a = empty %n                   %a owns a reference
    %v = slice %a, 1, %m, 1         no count changes: the root of %v is %a
    %x = load %v, %i                release %a
    %o = list_get %rows, %k         borrowed: the root of %o is that of %rows

An item or an attribute is borrowed, with no count of its own, if no op could remove it while it is
live. So a number whose count is 1 can be overwritten in place, as one that is still needed has a
count. A root that dies on an edge moves its reference to the block parameter.

Exits and errors need no releases of their own: each owned reference is also in a slot of the frame,
which the one epilogue clears. Cycles are not collected.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Iterable, Iterator, Mapping

from pijit.codegen.rules import Gives, Rule
from pijit.ir.analysis.aliases import Places, heap_reads, heap_writes
from pijit.ir.analysis.control_flow import ControlFlow
from pijit.ir.graph import Block, Const, Edge, Op, Value, arguments_in
from pijit.ir.ops import OPS, Effect
from pijit.ir.types import Dict, List, Object, Scalar
from pijit.settings import Optimisation


def refers(value: Value) -> bool:
    return not isinstance(value.type, Scalar)


class Ownership:
    """`dying[op]` are the roots that are dead after an op, and `dropped(edge)` after an edge."""

    def __init__(self, flow: ControlFlow, rules: Mapping[Op, Rule]) -> None:
        self._flow, self._rules = flow, rules
        self.roots: dict[Value, Value | None] = dict.fromkeys(flow.blocks[0].parameters)
        self.dying: dict[Op, list[Value]] = {}
        # Values whose owner is not their root's, but is held by it.
        self.borrowed: set[Value] = set()
        self._find_roots()
        self._analyse()
        if Optimisation.BORROWED_ITEMS.is_on and (loans := self._safe_loans()):
            for value, root in self.roots.items():
                while root in loans:
                    assert root and root.op
                    self.borrowed.add(value)
                    root = self.roots[value] = self.root(root.op.operands[0])
            self._analyse()

    def root(self, value: Value) -> Value | None:
        return self.roots.get(value)

    def owns(self, value: Value) -> bool:
        return self.roots.get(value) is value

    def is_used(self, parameter: Value) -> bool:
        """Whether a parameter that is a root is ever read."""
        return bool(self._used & self._bits[parameter])

    def needed(self, op: Op) -> list[Value]:
        """The roots that are live as an op begins."""
        return list(self._members(self._needed.get(op, 0)))

    def dropped(self, source: Block, edge: Edge) -> list[Value]:
        return list(self._members(self._live_out[source] & ~self._live_in[edge.target]))

    def _find_roots(self) -> None:
        """A parameter whose arguments all have one root shares it."""
        roots, changed, arguments = self.roots, True, arguments_in(self._flow.blocks)
        while changed:
            changed = False
            for block in self._flow.blocks:
                for parameter in filter(refers, block.parameters):
                    if parameter not in arguments or self.owns(parameter):
                        continue
                    passed = arguments[parameter]
                    found = {self.root(v) for v in passed if v in roots or isinstance(v, Const)}
                    root = found.pop() if len(found) == 1 else parameter
                    changed |= parameter not in roots or roots[parameter] is not root
                    roots[parameter] = root
                for op in block.ops:
                    for result in filter(refers, op.results):
                        is_view = self._rules[op].gives is Gives.VIEW
                        roots[result] = self.root(op.operands[0]) if is_view else result

    def _mask(self, values: Iterable[Value]) -> int:
        mask = 0
        for value in values:
            if root := self.roots.get(value):
                mask |= self._bits[root]
        return mask

    def _members(self, mask: int) -> Iterator[Value]:
        while mask:
            yield self._owners[(mask & -mask).bit_length() - 1]
            mask &= mask - 1

    def _analyse(self) -> None:
        self._owners = [value for value in self.roots if self.owns(value)]
        self._bits = {value: 1 << number for number, value in enumerate(self._owners)}
        blocks = self._flow.blocks
        held_by = functools.cache(lambda snapshot: self._mask(snapshot.values))
        reads = {
            op: self._mask(op.operands) | (held_by(op.exit.snapshot) if op.exit else 0)
            for block in blocks
            for op in block.ops
        }
        self._live_in, self._live_out = dict.fromkeys(blocks, 0), dict.fromkeys(blocks, 0)
        self._needed: dict[Op, int] = {}
        self._outliving: dict[Op, int] = {}
        self._used, changed = 0, bool(self._owners)
        after: dict[Op, int] = {}
        while changed:
            changed = False
            for block in reversed(blocks):
                live = 0
                for edge in block.edges:
                    live |= self._live_in[edge.target] | self._mask(edge.arguments)
                self._live_out[block] = live
                for op in reversed(block.ops):
                    made = sum(self._bits.get(result, 0) for result in op.results)
                    self._outliving[op] = live
                    after[op] = (made | reads[op]) & ~live
                    live = self._needed[op] = live & ~made | reads[op]
                self._used |= live
                live &= ~sum(self._bits.get(parameter, 0) for parameter in block.parameters)
                changed |= live != self._live_in[block]
                self._live_in[block] = live
        self.dying = {op: list(self._members(mask)) for op, mask in after.items() if mask}

    def _safe_loans(self) -> set[Value]:
        """The items that need no reference of their own, as nothing can remove them in time."""
        yielded = from_containers = 0
        overwritten: dict[Places, int] = collections.defaultdict(int)
        for op, needed in self._needed.items():
            effect = OPS[op.name].effect
            if self._rules[op].yields:
                yielded |= needed
            elif Effect.WRITES_HEAP in effect and not OPS[op.name].drops_nothing:
                # A store is done with its operands and its snapshot before it drops anything.
                overwritten[heap_writes(op)] |= self._outliving[op]
            if Effect.WRITES in effect and any(map(_holds_references, op.operands[:1])):
                from_containers |= needed
        # A lender is needed for as long as what it has lent, which comes later in this order.
        loans, spans = set(), dict(self._bits)
        for value in reversed(self._owners):
            if not (value.op and self._rules[value.op].gives is Gives.LENT):
                continue
            lender, unsafe = value.op.operands[0], from_containers
            if isinstance(lender.type, Object):
                read = heap_reads(value.op)
                masks = (mask for places, mask in overwritten.items() if places & read)
                unsafe = functools.reduce(operator.or_, masks, yielded)
            if not spans[value] & unsafe:
                loans.add(value)
                if root := self.root(lender):
                    spans[root] |= spans[value]
        return loans


def _holds_references(value: Value) -> bool:
    if not isinstance(container := value.type, List | Dict):
        return False
    record = container.item if isinstance(container, List) else container.value
    return not all(isinstance(field, Scalar) for field in record.fields)
