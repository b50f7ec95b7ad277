"""Applies the rule of a `custom_jvp`, as ordinary code that either mode can differentiate.

The rule is called with primals that do not move, and with tangents that are zero but move as the
arguments do. It is linear in those, so the derivative of its second result is the one wanted.

Nested derivatives are numbered from the outside, and this is done for one level alone. The others
see through it to the rule's own code, in which a call of the function takes the next level out.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from pijit.capture.grad.primitives import LEAF, Tree, children_of

__pijit_prelude__ = True

_NUMBERS = (int, float, complex, np.number, np.ndarray)


def free_level(owner: Any) -> int:
    """The innermost derivative whose rule for this function is not already running, or else 0."""
    return 0


def partitioned(args: tuple[Any, ...], positions: tuple[int, ...]) -> Any:
    """The arguments at these positions, and the others."""
    others = (arg for position, arg in enumerate(args) if position not in positions)
    return tuple(args[position] for position in positions), tuple(others)


def split_at(level: int, primals: Any) -> Any:
    """The primals as read-only constants of this level, and zeros that move as they did."""
    return primals, _zeros(primals)


def _zeros(value: Any) -> Any:
    if (children := children_of(value)) is None:
        return np.zeros_like(value * 1.0)[()] if isinstance(value, _NUMBERS) else value
    shallow = Tree(type(value), tuple(children), (LEAF,) * len(children))
    return shallow.build(map(_zeros, children.values()), value)


def join_at(level: int, owner: Any, value: Any, tangent: Any) -> Any:
    """The value, to whose derivative at this level that of the tangent is added.

    It takes the `owner` so that this stays in its caller's frame, for `free_level` to find.
    """
    return value


def by_rule(owner: Any, level: int, fixed: tuple[Any, ...], moving: tuple[Any, ...]) -> Any:
    primals, tangents = split_at(level, moving)
    value, tangent = owner.rule(*fixed, primals, tangents)
    return join_at(level, owner, value, tangent)
