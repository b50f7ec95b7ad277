"""Holds calls to the shapes declared for them, and tells capture which sizes to leave open."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit.driver.options import Options
from pijit.errors import ShapeError
from pijit.ir.types import Array, Shape, is_native
from pijit.profiling import questions
from pijit.profiling.profile import Speculation
from pijit.symbolic.declared import Symbol
from pijit.symbolic.integers import IntSymbol

if TYPE_CHECKING:
    from pijit.capture.guards.inputs import Inputs, Source
    from pijit.ir.graph import Value

# The short axes of a smaller array do not repay a second copy of the function.
_FEWEST_VERSIONED = 1024


def check_call(options: Options, arguments: Mapping[str, Any]) -> None:
    first_use: dict[Symbol, tuple[str, int, int]] = {}
    for name, declared in (options.shapes or {}).items():
        if declared is ...:
            continue
        shape = getattr(arguments[name], "shape", None)
        if not isinstance(shape, tuple):
            kind = type(arguments[name]).__name__
            raise ShapeError(f"argument {name!r} is a {kind}, but is declared to be an array")
        if len(shape) != len(declared):
            raise ShapeError(
                f"argument {name!r} has shape {shape}, but is declared with {len(declared)} axes"
            )
        for axis, (size, rule) in enumerate(zip(shape, declared, strict=True)):
            fault = f"it must be {rule}" if isinstance(rule, int) and size != rule else None
            if isinstance(rule, Symbol):
                other, other_axis, wanted = first_use.setdefault(rule, (name, axis, size))
                fault = rule.violation(size)
                if fault is None and size != wanted:
                    fault = f"{rule.name} is {wanted} on axis {other_axis} of {other!r}"
            if fault:
                raise ShapeError(f"argument {name!r}, axis {axis}, has size {size}: {fault}")


def choose_sizes(options: Options, inputs: Inputs) -> None:
    settled = inputs.shape_of

    def shape_of(source: Source) -> Shape:
        actual: Shape = source.example.shape
        declared = (options.shapes or {}).get(source.path)
        if isinstance(declared, tuple):
            left_open = [not isinstance(rule, int) for rule in declared]
        elif declared is ... or options.dynamic:
            left_open = [size != 1 or len(actual) == 1 for size in actual]
        else:
            return actual if options.dynamic is False else settled(source)
        # A size of 1 can broadcast only if it is known, so it is fixed once that has been needed.
        fixes_ones = not inputs.profile.holds(Speculation.NO_BROADCAST)
        pairs = zip(actual, left_open, strict=True)
        return tuple(None if is_open and not (n == 1 and fixes_ones) else n for n, is_open in pairs)

    inputs.shape_of = shape_of
    inputs.fixes_integers = not (options.dynamic or options.shapes)
    shapes = [shape for shape in (options.shapes or {}).values() if isinstance(shape, tuple)]
    symbols = [rule for shape in shapes for rule in shape if isinstance(rule, Symbol)]
    inputs.graph.least_declared_size = min((symbol.min for symbol in symbols), default=None)


def note_likely_sizes(options: Options, inputs: Inputs) -> None:
    """Under `dynamic=True`: the short axes of large arrays, and any others of the same sizes."""
    if not options.dynamic:
        return
    arrays = [value for value in inputs.sources if isinstance(value.type, Array)]

    def open_axes(value: Value, least_size: int) -> dict[int, int]:
        found = inputs.ask(questions.short_axes, least_size, inputs.sources[value])
        return {axis: size for axis, size in found.items() if value.array.shape[axis] is None}

    sizes = {size for value in arrays for size in open_axes(value, _FEWEST_VERSIONED).values()}
    for value in arrays if sizes else ():
        if likely := {axis: size for axis, size in open_axes(value, 0).items() if size in sizes}:
            inputs.graph.likely_sizes[value] = likely


def guard_declared(options: Options, inputs: Inputs) -> None:
    """Guard each declared rule, and give it to the passes as a fact."""
    symbols: dict[Symbol, tuple[IntSymbol, int, int]] = {}
    for value, source in inputs.sources.items():
        declared = (options.shapes or {}).get(source.path)
        if not isinstance(declared, tuple) or not hasattr(value.type, "shape"):
            continue
        sizes: list[IntSymbol | int] = []
        for axis, (rule, size) in enumerate(zip(declared, value.array.shape, strict=True)):
            symbol = IntSymbol(0)
            if isinstance(rule, Symbol):
                bounds = rule.min, rule.max, rule.divisor, rule.remainder
                inputs.guards.size_rule(source.register, axis, *bounds)
                symbol, *first = symbols.setdefault(rule, (rule.as_symbol(), source.register, axis))
                if first != [source.register, axis]:
                    inputs.guards.same_size(source.register, axis, first[0], first[1])
            sizes.append(symbol if size is None else size)
        inputs.graph.facts[value] = tuple(sizes)


def is_guarded(options: Options, arguments: Mapping[str, Any]) -> bool:
    """Whether the guards of a variant hold later calls to every declaration."""
    declared = (name for name, shape in (options.shapes or {}).items() if shape is not ...)
    values = [arguments[name] for name in declared]
    return all(type(v) is np.ndarray and is_native(v.dtype) for v in values)
