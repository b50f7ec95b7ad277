"""The expressions inside a kernel: one element's value, as a function of the loop indices.

Nodes are hash-consed, so equal expressions are one object. Integer arithmetic on indices is kept as
a polynomial in a normal form, so that two accesses can be compared and an address's stride read
off.
"""

from __future__ import annotations

import enum
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from pijit.ir import types
from pijit.ir.graph import Const, Value
from pijit.ir.types import BOOL, INT, DType


class Kind(enum.Enum):
    """What a node is, with what its `data` and `args` hold."""

    CONSTANT = enum.auto()  # data: a NumPy scalar
    SCALAR = enum.auto()  # data: a scalar operand of the kernel
    SIZE = enum.auto()  # data: (array, axis)
    STRIDE = enum.auto()  # data: (array, axis); in bytes, and made only by code generation
    AXIS = enum.auto()  # data: the level of a loop
    SUM = enum.auto()  # data: (a coefficient for each of args, a constant)
    PRODUCT = enum.auto()  # args: integer factors
    LOAD = enum.auto()  # data: an array; args: an index for each axis
    APPLY = enum.auto()  # data: (an elementwise op's name, its attributes as pairs)
    FOLD = enum.auto()  # data: (a reduction's kind, errors); args: (count, the term at FOLD_AXIS)
    SEARCH = enum.auto()  # data: (a sorted array, side); args: (key,)


class Node:
    """`axes` has a bit for each loop level that the value depends on.

    Where `guard` is false the value is not used, so nothing is read and nothing warns.
    """

    __slots__ = ("__weakref__", "args", "axes", "data", "dtype", "guard", "kind", "serial")

    kind: Kind
    dtype: DType
    data: Any
    args: tuple[Node, ...]
    guard: Node | None
    axes: int
    serial: int

    @property
    def children(self) -> tuple[Node, ...]:
        return self.args if self.guard is None else (*self.args, self.guard)

    @property
    def number(self) -> int | None:
        """The value of a constant integer or bool."""
        return int(self.data) if self.kind is Kind.CONSTANT else None

    @property
    def array(self) -> Value | None:
        """The array whose contents this node reads."""
        if self.kind is Kind.SEARCH:
            return self.data[0]  # type: ignore[no-any-return]
        return self.data if self.kind is Kind.LOAD else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (self.kind, self.dtype, self.data, self.args, self.guard)


# Keys hold ids, which stay valid because the node holds the objects, and so keep no graph alive.
_interned: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()
_serials = itertools.count()


def _node(
    kind: Kind,
    dtype: DType,
    data: Any,
    key: Any,
    args: Sequence[Node] = (),
    guard: Node | None = None,
) -> Node:
    key = (kind.name, key, id(guard), *map(id, args))
    if (found := _interned.get(key)) is not None:
        return found
    node = Node()
    node.kind, node.dtype, node.data, node.args, node.guard = kind, dtype, data, tuple(args), guard
    node.serial, node.axes = next(_serials), 1 << data if kind is Kind.AXIS else 0
    for child in node.children:
        node.axes |= child.axes
    if kind is Kind.FOLD:
        node.axes &= ~FOLD_AXIS.axes
    _interned[key] = node
    return node


# A loop nest's loops, outermost first, and then the loop of a FOLD node. Those never nest.
*AXES, FOLD_AXIS = (_node(Kind.AXIS, INT.dtype, level, level) for level in range(65))


def constant(value: Any, dtype: DType = INT.dtype) -> Node:
    number = dtype.type(value)
    return _node(Kind.CONSTANT, dtype, number, (dtype.char, number.tobytes()))


ZERO, ONE = constant(0), constant(1)
FALSE, TRUE = constant(False, BOOL.dtype), constant(True, BOOL.dtype)


def scalar(value: Value) -> Node:
    if isinstance(value, Const):
        return constant(value.value, value.dtype)
    return _node(Kind.SCALAR, value.dtype, value, id(value))


def size(array: Value, axis: int) -> Node:
    return _node(Kind.SIZE, INT.dtype, (array, axis), (id(array), axis))


def stride(array: Value, axis: int) -> Node:
    return _node(Kind.STRIDE, INT.dtype, (array, axis), (id(array), axis))


def load(array: Value, indices: Sequence[Node], guard: Node | None = None) -> Node:
    return _node(Kind.LOAD, array.dtype, array, id(array), indices, guard)


def apply(name: str, dtype: DType, /, *args: Node, guard: Node | None = None, **attrs: Any) -> Node:
    if name == "cast" and args[0].dtype == dtype:
        return args[0]
    if name in ("cast", "bitcast"):
        attrs["dtype"] = dtype
    # Integers in arrays wrap silently, unlike the scalars that a kernel may compute them as.
    if attrs.get("errors") != "warn" or (dtype.kind in "iub" and name in _WRAPPING):
        attrs.pop("errors", None)
        guard = None
    data = name, tuple(sorted(attrs.items()))
    return _node(Kind.APPLY, dtype, data, data, args, guard)


_WRAPPING = ("add", "subtract", "multiply", "negative", "absolute")


def fold(kind: str, count: Node, term: Node, errors: str, guard: Node | None = None) -> Node:
    """The terms combined in order. For argmax and argmin, the index of the best one."""
    dtype = INT.dtype if kind.startswith("arg") else term.dtype
    return _node(Kind.FOLD, dtype, (kind, errors), (kind, errors), (count, term), guard)


def search(table: Value, side: str, key: Node) -> Node:
    return _node(Kind.SEARCH, INT.dtype, (table, side), (id(table), side), (key,))


def can_warn(node: Node) -> bool:
    if node.kind is Kind.APPLY:
        return ("errors", "warn") in node.data[1]
    return node.kind is Kind.FOLD and node.data[1] == "warn"


def is_never_negative(node: Node, depth: int = 6) -> bool:
    if node.dtype.kind == "c":
        return False
    if node.kind is Kind.CONSTANT:
        return bool(node.data >= 0)
    if node.dtype.kind != "f" or node.kind is not Kind.APPLY or not depth:
        return node.dtype.kind in "bu"
    name, args = node.data[0], node.args
    if name in _NEVER_NEGATIVE or (name == "multiply" and args[0] is args[1]):
        return True
    return name in _KEEPING_SIGNS and all(is_never_negative(arg, depth - 1) for arg in args)


_NEVER_NEGATIVE = ("absolute", "fabs", "square", "sqrt", "exp", "hypot")
_KEEPING_SIGNS = ("add", "multiply", "divide", "where", "cast")


def choose(condition: Node, chosen: Node, other: Node) -> Node:
    if condition.kind is Kind.CONSTANT:
        return chosen if condition.data else other
    return apply("where", chosen.dtype, condition, chosen, other)


def compare(name: str, left: Node, right: Node) -> Node:
    return apply(name, BOOL.dtype, left, right)


def both(guard: Node | None, condition: Node) -> Node | None:
    if condition is TRUE:
        return guard
    return condition if guard is None else compare("logical_and", guard, condition)


def identity(kind: str, dtype: DType) -> Node:
    """The value that a reduction of this kind starts from. As in NumPy, a sum starts from +0."""
    return constant(0 if kind == "add" else types.identity(kind, dtype), dtype)


# Polynomials


def terms(node: Node) -> tuple[dict[Node, int], int]:
    """An integer as a sum of multiples of other nodes, and a constant."""
    if node.kind is Kind.SUM:
        return dict(zip(node.args, node.data[0], strict=True)), node.data[1]
    return ({}, int(node.data)) if node.kind is Kind.CONSTANT else ({node: 1}, 0)


def _wrapped(number: int) -> int:
    return (number + (1 << 63)) % (1 << 64) - (1 << 63)


def linear(parts: Iterable[tuple[Node, int]], offset: int = 0) -> Node:
    """The sum of multiples of integers, and a constant."""
    total: dict[Node, int] = {}
    for part, factor in parts:
        atoms, rest = terms(part)
        offset += factor * rest
        for atom, coefficient in atoms.items():
            total[atom] = _wrapped(total.get(atom, 0) + factor * coefficient)
    args = sorted((atom for atom in total if total[atom]), key=lambda atom: atom.serial)
    data = tuple(total[atom] for atom in args), _wrapped(offset)
    if not args:
        return constant(data[1])
    return args[0] if data == ((1,), 0) else _node(Kind.SUM, INT.dtype, data, data, args)


def add(*parts: Node) -> Node:
    return linear((part, 1) for part in parts)


def subtract(left: Node, right: Node) -> Node:
    return linear([(left, 1), (right, -1)])


def factors(atom: Node) -> tuple[Node, ...]:
    return atom.args if atom.kind is Kind.PRODUCT else (atom,)


def product(atoms: Iterable[Node]) -> Node:
    """The product of nodes that are neither sums, products nor constants."""
    args = sorted(atoms, key=lambda atom: atom.serial)
    if len(args) < 2:
        return args[0] if args else ONE
    return _node(Kind.PRODUCT, INT.dtype, None, None, args)


def multiply(left: Node, right: Node) -> Node:
    (ours, our_rest), (theirs, their_rest) = terms(left), terms(right)
    crossed = [
        (product(factors(a) + factors(b)), m * n)
        for a, m in ours.items()
        for b, n in theirs.items()
    ]
    return linear([*crossed, (left, their_rest), (right, our_rest)], -our_rest * their_rest)


def slope(node: Node, axis: Node) -> Node | None:
    """How much an integer grows with each step along an axis, if that is always the same."""
    parts = []
    for atom, coefficient in terms(node)[0].items():
        if atom.axes & axis.axes:
            if [f for f in factors(atom) if f.axes & axis.axes] != [axis]:
                return None
            parts.append((product(f for f in factors(atom) if f is not axis), coefficient))
    return linear(parts)


def span(node: Node, extents: Mapping[Node, Node]) -> tuple[Node, Node] | None:
    """The least and greatest value of an index over loops of these extents, if none is empty."""
    low = high = node
    for atom, coefficient in terms(node)[0].items():
        if atom.axes:
            if atom not in extents:
                return None
            reach = linear([(extents[atom], coefficient)], -coefficient)
            least, most = (reach, ZERO) if coefficient < 0 else (ZERO, reach)
            low = linear([(low, 1), (atom, -coefficient), (least, 1)])
            high = linear([(high, 1), (atom, -coefficient), (most, 1)])
    return low, high


# Traversal


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under the roots, once, children first, leaving out those at which to `stop`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen and not (stop and stop(node)):
            seen.add(node)
            stack.append((node, True))
            stack.extend([(child, False) for child in reversed(node.children)])
    return order


def _make(kind: Kind, dtype: DType, data: Any, args: Sequence[Node], guard: Node | None) -> Node:
    """The interned node that has these fields, in its normal form."""
    match kind:
        case Kind.CONSTANT:
            return constant(data, dtype)
        case Kind.SCALAR:
            return scalar(data)
        case Kind.SIZE:
            return size(*data)
        case Kind.SUM:
            return linear(zip(args, data[0], strict=True), data[1])
        case Kind.PRODUCT:
            return functools.reduce(multiply, args)
        case Kind.LOAD:
            return load(data, args, guard)
        case Kind.SEARCH:
            return search(data[0], data[1], args[0])
    return _node(kind, dtype, data, data, args, guard)


def rebuilt(node: Node, args: Sequence[Node], guard: Node | None) -> Node:
    """The same operation on other children."""
    return _make(node.kind, node.dtype, node.data, args, guard)


def renamed(node: Node, names: Mapping[Value, Value]) -> Node:
    """The same operation on another operand of the kernel."""
    data = node.data
    if node.kind in (Kind.SCALAR, Kind.LOAD):
        data = names[data]
    elif node.kind in (Kind.SIZE, Kind.SEARCH):
        data = names[data[0]], data[1]
    return _make(node.kind, node.dtype, data, node.args, node.guard)


def rewrite(roots: Iterable[Node], change: Callable[[Node], Node]) -> dict[Node, Node]:
    """What each node becomes when `change` is applied to all, from the leaves up."""
    done: dict[Node, Node] = {}
    for node in walk(roots):
        new = node
        if any(done[child] is not child for child in node.children):
            new = rebuilt(node, [done[arg] for arg in node.args], node.guard and done[node.guard])
        done[node] = change(new)
    return done


def substitute(roots: Iterable[Node], mapping: Mapping[Node, Node]) -> dict[Node, Node]:
    """What each node becomes when some are replaced, all at once."""
    return rewrite(roots, lambda node: mapping.get(node, node))
