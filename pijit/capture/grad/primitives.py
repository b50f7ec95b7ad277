"""The primitives with which `pijit.api.gradients` takes a derivative, and what each does in
CPython.

Capture turns these calls into ops. CPython meets them only after a deoptimisation, when it runs the
function for the sake of its exception: no derivative can be had then.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pijit.errors import GradientError
from pijit.records import dataclass

Function = Callable[..., Any]


class GradientTypeError(GradientError, TypeError):
    """An argument or a result is not of a kind that has a derivative."""


class Abandoned(GradientError):  # noqa: N818
    """CPython finished a function whose derivative native code had begun."""


@dataclass(frozen=True)
class Tree:
    """The structure of nested tuples, lists, dicts and dataclasses around floats and arrays.

    A leaf has no `cls`. Nor has a part that `is_static`, and is passed through as it is.
    """

    cls: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple[Tree, ...] = ()
    is_static: bool = False

    def items(self) -> Iterator[tuple[Any, Tree]]:
        return zip(self.keys, self.children, strict=True)

    def leaves(self, value: Any) -> Iterator[Any]:
        """The leaves of a value that has this structure."""
        if self.cls is None:
            yield from () if self.is_static else (value,)
            return
        found = children_of(value)
        if found is None or set(found) != set(self.keys):
            raise GradientTypeError(f"expected a {self.cls.__name__} of {len(self.keys)} items")
        for key, child in self.items():
            yield from child.leaves(found[key])

    def build(self, leaves: Iterator[Any], like: Any) -> Any:
        """A value of this structure, whose static parts are those of `like`."""
        if self.cls is None:
            return like if self.is_static else next(leaves)
        found = children_of(like) or {}
        parts = {key: child.build(leaves, found[key]) for key, child in self.items()}
        if issubclass(self.cls, tuple):
            return tuple.__new__(self.cls, parts.values())
        if self.cls in (list, dict):
            return list(parts.values()) if self.cls is list else parts
        made = object.__new__(self.cls)
        for name, part in parts.items():
            object.__setattr__(made, name, part)
        return made


LEAF, STATIC = Tree(), Tree(is_static=True)


def children_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, tuple) or type(value) is list:
        return dict(enumerate(value))
    if type(value) is dict:
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of dtype {value.dtype} and shape {value.shape}"
    return f"of type {type(value).__name__}"


def _check_leaves(value: Any, what: str) -> None:
    if (children := children_of(value)) is not None:
        for child in () if dataclasses.is_dataclass(value) else children.values():
            _check_leaves(child, what)
    elif value is not None:
        is_plain = type(value) in (float, complex, np.ndarray) or isinstance(value, np.generic)
        if not is_plain or np.asarray(value).dtype.char not in "fdFD":
            raise GradientTypeError(
                f"{what} must hold floats or arrays of float32, float64 or complex dtype,"
                f" but one is {describe(value)}"
            )


def bind(launch: Any, find_runner: Any, body: Any, function: Any, /, *options: Any) -> Function:
    """A callable that runs the body on the function, the options and its own arguments.

    One made in native code has no runner of its own, and `launch` finds one for each call.
    """
    if not callable(function):
        raise TypeError(f"a derivative needs a function, not {type(function).__name__}")
    runner = find_runner(body, function)
    bound = functools.partial(natively, runner, body, function, *options)
    functools.update_wrapper(bound, function, updated=())
    vars(bound)["stats"] = runner.stats
    return bound


def natively(runner: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a body, the first of the arguments. Capture inlines it instead."""
    return runner(*args, **kwargs)


def begin(args: tuple[Any, ...], argnums: Any, weights: Any = None, tangents: Any = None) -> Any:
    """Open a region. Gives it, and the arguments with those in `argnums`, or all, watched."""
    argnums = tuple(range(len(args))) if argnums is None else argnums
    for number in argnums if isinstance(argnums, tuple) else (argnums,):
        if not -len(args) <= number < len(args):
            raise GradientTypeError(f"argnums names argument {number}, of {len(args)} given")
        _check_leaves(args[number], f"argument {number}, which is differentiated,")
    _check_leaves(weights, "the weights")
    if tangents is not None:
        _check_leaves(tangents, "the tangents")
        if _outline(tangents) != _outline(args):
            raise GradientTypeError(
                "the tangents must have the structure and shapes of the primals"
            )
    return None, args


def _outline(value: Any) -> Any:
    children = children_of(value)
    return np.shape(value) if children is None else {k: _outline(v) for k, v in children.items()}


def end(region: Any, value: Any, is_scalar: bool = False) -> Any:
    """Close a region for reverse mode. Gives a handle for `pull`, `rows` or `suspend`."""
    is_number = isinstance(value, int | float | np.number | np.ndarray)
    if is_scalar and not (is_number and np.ndim(value) == 0 and np.isrealobj(value)):
        raise GradientTypeError(
            f"grad needs a function that returns a real scalar, but its result is {describe(value)}"
        )
    push(region, value)


def push(region: Any, value: Any) -> Any:
    """Close a region for forward mode. Gives the value's tangent."""
    raise Abandoned("native code was left inside the function, so its derivative is lost")


def pull(handle: Any, cotangent: Any, suspended: Any = None) -> Any:
    """The cotangents of the watched arguments and of the weights."""
    if suspended is None:
        push(handle, None)
    _, inputs, outputs, like, value, _ = handle
    given = []
    for g, output in zip(outputs.leaves(cotangent), outputs.leaves(value), strict=True):
        if np.shape(g) != np.shape(output):
            raise GradientTypeError(f"a cotangent has shape {np.shape(g)}, not {np.shape(output)}")
        dtype = np.result_type(output, 1.0)
        given.append(np.array(g, dtype, order="C") if type(output) is np.ndarray else dtype.type(g))
    return inputs.build(iter(suspended(*given)), like), None


def rows(handle: Any) -> Any:
    """The Jacobian: for each leaf of the value, the structure of the watched arguments."""
    push(handle, None)


def suspend(handle: Any) -> Any:
    """An object with which `pull` works after native code has returned."""
    push(handle, None)


def is_differentiating() -> bool:
    """Whether capture is inside a region."""
    return False


def refuse(why: str) -> Any:
    """Capture raises this at once, wherever it meets the call."""
    raise GradientError(why)


def cut(value: Any) -> Any:
    """The value with each float array copied. No derivative flows through it."""
    if (children := children_of(value)) is None:
        return value.copy("K") if type(value) is np.ndarray and value.dtype.kind in "fc" else value
    shallow = Tree(type(value), tuple(children), (LEAF,) * len(children))
    return shallow.build(map(cut, children.values()), value)


def attach(rule: Any, residuals: Any, value: Any, args: tuple[Any, ...], vjp: Function) -> Any:
    """The value, whose cotangent reaches the arguments by `rule(residuals, cotangent)`.

    `vjp` is for the derivative of that rule.
    """
    return value


@dataclass(frozen=True)
class CustomRule:
    """Calls what `attach` was given, on leaves. With `vjp`, that call has a derivative too."""

    arguments: Tree
    outputs: Tree
    vjp: Function | None = None

    def __call__(
        self, rule: Any, saved: Any, cotangents: Sequence[Any], shapes: Sequence[tuple[int, ...]]
    ) -> list[Any]:
        residuals, value = saved
        found = rule(residuals, self.outputs.build(iter(cotangents), value))
        if not isinstance(found, tuple | list) or len(found) != len(self.arguments.children):
            count = len(self.arguments.children)
            raise GradientTypeError(f"{rule!r} must return a tuple of {count} cotangents")
        leaves: list[Any] = []
        for tree, g in zip(self.arguments.children, found, strict=True):
            leaves += [None] * _count(tree) if g is None else tree.leaves(g)
        for g, shape in zip(leaves, shapes, strict=True):
            if g is not None and np.shape(g) != shape:
                raise GradientTypeError(
                    f"{rule!r} gave a cotangent of shape {np.shape(g)}, not {shape}"
                )
        return [np.zeros(n) if g is None else g for g, n in zip(leaves, shapes, strict=True)]

    def pull_back(self, rule: Any, saved: Any, seeds: Sequence[Any], shapes: Any) -> list[Any]:
        """From a cotangent for each result of the call, one for each residual and cotangent."""
        assert self.vjp
        (residuals, value), *cotangents = saved
        given = _Given(residuals, self.outputs.build(iter(cotangents), value))
        found, pullback = self.vjp(functools.partial(_apply, rule), given)
        parts, rest = [], iter(seeds)
        for tree, g in zip(self.arguments.children, found, strict=True):
            own = [*itertools.islice(rest, _count(tree))]
            parts.append(None if g is None else tree.build(iter(own), g))
        (pulled,) = pullback(parts)
        return [*_reals(pulled.residuals), *self.outputs.leaves(pulled.cotangent)]


@dataclass(frozen=True)
class _Given:
    """In a dataclass, whatever is not real is passed through a derivative."""

    residuals: Any
    cotangent: Any


def _apply(rule: Any, given: _Given) -> Any:
    return rule(given.residuals, given.cotangent)


def _reals(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [leaf for part in value for leaf in _reals(part)]
    is_number = isinstance(value, float | complex | np.ndarray | np.generic)
    return [value] if is_number and np.asarray(value).dtype.kind in "fc" else []


def _count(tree: Tree) -> int:
    return sum(map(_count, tree.children)) if tree.cls else int(not tree.is_static)
