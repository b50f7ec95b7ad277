"""Derivatives of unchanged Python and NumPy: `grad` and its relatives.

Capture inlines this module's functions, so derivatives compose with `jit` and with each other. For
that they are written with no closures. A body, the part that marks a region, always runs natively.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pijit.api.gradient_runner import launch, runner_for
from pijit.capture.grad.primitives import (
    attach,
    begin,
    bind,
    cut,
    end,
    is_differentiating,
    natively,
    pull,
    push,
    refuse,
    rows,
    suspend,
)
from pijit.capture.prelude.custom_rules import by_rule, free_level, partitioned
from pijit.errors import GradientError

__pijit_prelude__ = True

Function = Callable[..., Any]
ArgNums = int | Sequence[int]


def grad(
    function: Function, argnums: ArgNums = 0, weights: Any = None, has_aux: bool = False
) -> Function:
    """The gradient of a function that returns a real scalar, with respect to some arguments.

    With `weights`, arrays that the function reaches through closures, globals or attributes, it
    gives (gradient of the arguments, gradient of the weights). With `has_aux`, the function returns
    (scalar, anything), and the result is (gradient, anything).
    """
    return bind(launch, runner_for, _grad, function, _numbers(argnums), weights, bool(has_aux))


def value_and_grad(
    function: Function, argnums: ArgNums = 0, weights: Any = None, has_aux: bool = False
) -> Function:
    """As `grad`, but gives (the function's result, the gradient)."""
    return bind(
        launch, runner_for, _value_and_grad, function, _numbers(argnums), weights, bool(has_aux)
    )


def jacobian(function: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """The derivative of each element of the result, in the shape `result.shape + argument.shape`.

    There is a backward pass for each element of the result, or, if the arguments have far fewer
    and the function has no side effects, a forward pass for each of theirs.
    """
    return bind(launch, runner_for, _jacobian, function, _numbers(argnums), bool(has_aux))


def hessian(function: Function, argnums: ArgNums = 0, has_aux: bool = False) -> Function:
    """The Jacobian of the Jacobian."""
    return bind(launch, runner_for, _hessian, function, _numbers(argnums), bool(has_aux))


def jvp(
    function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Forward mode: (the result at `primals`, its derivative along `tangents`), then any aux."""
    if not (isinstance(primals, (tuple, list)) and isinstance(tangents, (tuple, list))):
        raise TypeError("the primals and tangents of jvp must be tuples or lists")
    return natively(launch, _jvp, function, bool(has_aux), tuple(tangents), *primals)


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Reverse mode: (the result at `primals`, a pullback), then any aux.

    The pullback takes a cotangent of the result, and gives a tuple with one for each primal.
    """
    return natively(launch, _vjp, function, bool(has_aux), *primals)


def stop_gradient(value: Any) -> Any:
    """The value, with its arrays copied, as a constant for every derivative."""
    return cut(value)


class custom_vjp:
    """Decorates a function whose reverse-mode derivative is then given with `defvjp`."""

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.forward: Function | None = None
        self.backward: Function | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward(*args)` gives (result, residuals), and `backward(residuals, cotangent)` gives a
        tuple with a cotangent, or None, for each argument."""
        self.forward, self.backward = forward, backward

    def __call__(self, *args: Any) -> Any:
        if not is_differentiating():
            return self.function(*args)
        if self.forward is None:
            return refuse("a custom_vjp is differentiated, and its defvjp was not called")
        value, residuals = self.forward(*args)
        return attach(self.backward, residuals, value, args, vjp)


class custom_jvp:
    """Decorates a function whose derivative, in every mode, is then given with `defjvp`.

    The arguments at `nondiff_argnums` have no tangents, and go to the rule before the others.
    """

    def __init__(self, function: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, function)
        self.function, self.nondiff_argnums = function, _numbers(tuple(nondiff_argnums))
        self.rule: Function | None = None
        self.names, self.defaults = _parameters(function)

    def defjvp(self, rule: Function) -> Function:
        """`rule(primals, tangents)` gives (result, its tangent), and is linear in the tangents."""
        self.rule = rule
        return rule

    def defjvps(self, *rules: Function | None) -> None:
        """Each `rule(tangent, result, *args)` gives an argument's share of the result's tangent."""
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums")
        self.rule = functools.partial(_sum_of_shares, self, rules)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        level = free_level(self)
        if not level:
            return self.function(*args, **kwargs)
        if self.rule is None:
            return refuse("a custom_jvp is differentiated, and its defjvp was not called")
        for name in self.names[len(args) :]:
            args += (kwargs.pop(name) if name in kwargs else self.defaults[name],)
        if kwargs:
            raise TypeError(f"{self.function!r} is a custom_jvp, and takes no such keywords")
        fixed, moving = partitioned(args, self.nondiff_argnums)
        return by_rule(self, level, fixed, moving)


def _parameters(function: Function) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The names of the positional parameters, and the defaults of those that have one."""
    if not isinstance(function, types.FunctionType):
        return (), {}
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return names, dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))


def _sum_of_shares(function: Function, rules: Any, primals: Any, tangents: Any) -> Any:
    value = function(*primals)
    total = np.zeros_like(value)
    for rule, tangent in zip(rules, tangents, strict=True):
        if rule is not None:
            total = total + rule(tangent, value, *primals)
    return value, total


def _numbers(argnums: Any) -> Any:
    if isinstance(argnums, int):
        return argnums
    if not (isinstance(argnums, (tuple, list)) and all(isinstance(n, int) for n in argnums)):
        raise TypeError("argnums must be an integer or a tuple of integers")
    return tuple(argnums)


def _split(result: Any, has_aux: bool) -> Any:
    if not has_aux:
        return result, None
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise GradientError("with has_aux, the function must return a pair")
    return result[0], result[1]


def _value_and_grad(
    function: Function, argnums: Any, weights: Any, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    region, args = begin(args, argnums, weights)
    value, aux = _split(function(*args, **kwargs), has_aux)
    of_args, of_weights = pull(end(region, value, True), 1.0)
    gradient = of_args if weights is None else (of_args, of_weights)
    return ((value, aux) if has_aux else value), gradient


def _grad(
    function: Function, argnums: Any, weights: Any, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    result, gradient = _value_and_grad(function, argnums, weights, has_aux, *args, **kwargs)
    return (gradient, result[1]) if has_aux else gradient


def _jacobian(function: Function, argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    region, args = begin(args, argnums)
    value, aux = _split(function(*args, **kwargs), has_aux)
    blocks = rows(end(region, value))
    return (blocks, aux) if has_aux else blocks


def _hessian(function: Function, argnums: Any, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    first = functools.partial(_jacobian, function, argnums, has_aux)
    return _jacobian(first, argnums, has_aux, *args, **kwargs)


def _jvp(function: Function, has_aux: bool, tangents: Any, /, *args: Any) -> Any:
    region, args = begin(args, None, None, tangents)
    value, aux = _split(function(*args), has_aux)
    tangent = push(region, value)
    return (value, tangent, aux) if has_aux else (value, tangent)


def _vjp(function: Function, has_aux: bool, /, *args: Any) -> Any:
    region, args = begin(args, None)
    value, aux = _split(function(*args), has_aux)
    handle = end(region, value)
    pullback = functools.partial(_pull_back, handle, suspend(handle))
    return (value, pullback, aux) if has_aux else (value, pullback)


def _pull_back(handle: Any, suspended: Any, cotangent: Any) -> Any:
    return pull(handle, cotangent, suspended)[0]
