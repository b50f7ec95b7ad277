"""Saves what a captured graph is about to change, so that its first run can be taken back."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pijit.autodiff.activity import is_from_heap
from pijit.autodiff.families import Families
from pijit.capture.graphs import Capture
from pijit.ir.graph import Const, Value
from pijit.passes.editing import made_by
from pijit.passes.parameters import remove_trivial_parameters

Undo = Callable[[], None]


def _place(get: Any, put: Any, delete: Any, owner: Any, name: Any) -> Undo:
    def remove() -> None:
        with contextlib.suppress(AttributeError, KeyError, ValueError):
            delete(owner, name)

    try:
        return functools.partial(put, owner, name, get(owner, name))
    except (AttributeError, KeyError, ValueError):
        return remove


_attribute = functools.partial(
    _place, object.__getattribute__, object.__setattr__, object.__delattr__
)


def _items(values: list[Any]) -> Undo:
    return functools.partial(list.__setitem__, values, slice(None), list.copy(values))


def _stream(generator: Any) -> Undo:
    return _attribute(generator.bit_generator, "state")


# For each op that changes an object: the operands that say what, and how to save it.
_SAVERS: dict[str, tuple[slice, Callable[..., Undo]]] = {
    "object_set_attribute": (slice(2), _attribute),
    "object_set_cell": (slice(1), lambda cell: _attribute(cell, "cell_contents")),
    "object_put": (
        slice(2),
        functools.partial(_place, dict.__getitem__, dict.__setitem__, dict.__delitem__),
    ),
    "object_set_item": (slice(1), _items),
    "object_append": (slice(1), _items),
    "draw": (slice(1), _stream),
    "draw_into": (slice(1, 2), _stream),
}


def prepare_undo(captured: Capture) -> list[Undo] | None:
    """Steps that put back all but what opaque Python does, or None if some cannot be known."""
    graph, sources = captured.graph, captured.inputs.sources
    remove_trivial_parameters(graph)
    families, steps = Families(graph.blocks()), list[Undo]()
    written = {value for value in graph.inputs if families.is_written(value)}

    def example(value: Value) -> Any:
        return value.value if isinstance(value, Const) else sources[value].example

    for op in reversed(list(graph.ops())):
        if op.name == "watch" and (op.result in written or families.is_written(op.result)):
            written.add(op.operands[0])
        elif op.name == "unbox" and families.is_written(op.result) and is_from_heap(op.result):
            return None
        elif op.name in _SAVERS:
            address, save = op.operands[_SAVERS[op.name][0]], _SAVERS[op.name][1]
            if all(isinstance(value, Const) or value in sources for value in address):
                steps.append(save(*map(example, address)))
            elif not made_by(address[0], "call_pure", "make_list"):
                return None
    arrays = [example(value) for value in written if value in sources]
    return steps + [functools.partial(np.copyto, array, array.copy()) for array in arrays]
