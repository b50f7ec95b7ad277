"""Replaces the marks of `pijit.ir.ops.derivatives`, innermost region first, with ordinary ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pijit.autodiff.analysis.activity import Activity
from pijit.autodiff.backward.transposition import Backward, transpose
from pijit.autodiff.backward.vjp_closure import suspend
from pijit.autodiff.deopt_points import redirect_exits
from pijit.autodiff.heap.environments import dissolve_environments
from pijit.autodiff.heap.weights import watch_weights
from pijit.autodiff.jacobians import expand_jacobian
from pijit.autodiff.jvp import Linearizer
from pijit.autodiff.preparation import prepare
from pijit.autodiff.regions import CLOSINGS, Region, extent, remove_region, remove_token, users_of
from pijit.autodiff.rules import external, matrix_equations  # noqa: F401  (they register rules)
from pijit.autodiff.singularities import Singularities, are_finite, refuse_nan
from pijit.autodiff.subroutines import Derivatives
from pijit.ir.edit import block_of, copy_graph, isolate, remove, replace_op
from pijit.ir.graph import Graph, Op, Value
from pijit.ir.ops.derivatives import custom_parts
from pijit.ir.ops.subroutines import subroutines_of, with_subroutines
from pijit.ir.terms import Emitter, refusal
from pijit.passes.outlining import outline_calls
from pijit.passes.scalar.phi_elimination import remove_trivial_parameters

Optimise = Callable[[Graph], None]
# Gives a function that runs a graph: it takes the inputs, and gives a tuple of the outputs.
Compile = Callable[[Graph], Callable[..., Sequence[Any]]]

_USERS = ("pull", "suspend")
_COPIES = ("stop_gradient", "derived_as", "custom")


def differentiate(graph: Graph, optimise: Optimise, compile: Compile) -> None:
    """Leave no marks. `optimise` runs before each round and on each subroutine, and `compile`
    serves suspended pullbacks.

    Raises GradientError for a value that needs a derivative and has none.
    """
    remove_trivial_parameters(graph)
    redirect_exits(graph)
    # After a side exit nothing can finish the derivative, so no check may fail that need not.
    graph.speculative &= not _named(graph, "derive")
    outline_calls(graph)
    for callee in subroutines_of(graph):
        optimise(callee.graph)
    derivatives = Derivatives(optimise)
    for op in _named(graph, "jacobian"):
        expand_jacobian(graph, op)
    for opening in _named(graph, "derive"):
        _gather_weights(graph, opening, watch_weights(graph, opening))
    dissolve_environments(graph)
    while _named(graph, "derive"):
        optimise(graph)
        for opening in _innermost(graph):
            _expand(graph, opening, derivatives, compile)
    for each in with_subroutines(graph):
        _remove_cuts(each)


def _named(graph: Graph, *names: str) -> list[Op]:
    return [op for op in graph.ops() if op.name in names]


def _closing_of(user: Op) -> Op:
    closing = user.operands[0].op
    if closing is None or closing.name != "derived":
        raise refusal(user, "a pullback must come from one call of vjp, wherever it is used")
    return closing


def _gather_weights(graph: Graph, opening: Op, watched: list[Value]) -> None:
    """Have each pull give the weights' cotangents too, and add them up in its environment."""
    emitter = Emitter(graph)
    closings = users_of(graph, opening.result, "derived")
    for op in (op for closing in closings for op in users_of(graph, closing.result, "pull")):
        split = 1 + op.attrs["count"]
        operands = *op.operands[:split], *watched, *op.operands[split:]
        with emitter.before(block_of(graph, op), op):
            *found, _ = emitter.emit("pull", *operands, count=split - 1 + len(watched))
            environment = emitter.value("env_new")
            for weight, g in zip(watched, found[split - 1 :], strict=True):
                assert weight.op
                emitter.emit("env_add", environment, g, key=weight.op.attrs["key"])
        replace_op(graph, emitter.block, op, *found[: split - 1], environment)


def _innermost(graph: Graph) -> list[Op]:
    """The regions that hold no marks of another."""
    openings, found = _named(graph, "derive"), []
    for opening in openings:
        closings = users_of(graph, opening.result, *CLOSINGS)
        inside = extent(graph, opening, closings)[0][1:] if closings else []
        if not any(op.name in ("derive", *_USERS) for op in inside):
            found.append(opening)
    if openings and not found:
        raise refusal(openings[0], "two derivatives each need the other")
    return found


def _expand(graph: Graph, opening: Op, derivatives: Derivatives, compile: Compile) -> None:
    for user in _named(graph, *_USERS):
        _closing_of(user)
    for closing in users_of(graph, opening.result, *CLOSINGS):
        if closing.name == "push":
            _push(Region(graph, opening, closing), derivatives)
        else:
            if users := users_of(graph, closing.result, *_USERS):
                _pull(graph, opening, closing, users, derivatives, compile)
            remove_token(graph, closing)
    remove_region(graph, opening)


def _push(region: Region, derivatives: Derivatives) -> None:
    given = {op.result: op.operands[2] for op in region.watches() if len(op.operands) > 2}
    prepare(region, list(given))
    derivatives.plan(region, list(given), is_reverse=False)
    outputs = region.outputs
    forward = Linearizer(region, Activity(region, list(given)), symbolic=False)
    forward.run(given)
    Singularities(forward).guard_tangents()
    with forward.before(region.last, region.closing):
        tangents = [
            forward.conform(forward.tangent_or_zero(v), v, copy=True).value for v in outputs
        ]
        forward.where = region.last_line
        refuse_nan(forward, tangents, are_finite(forward, [*outputs, *given.values()]))
    replace_op(region.graph, forward.block, region.closing, *tangents)


def _pull(
    graph: Graph,
    opening: Op,
    closing: Op,
    users: list[Op],
    derivatives: Derivatives,
    compile: Compile,
) -> None:
    for user in users:
        isolate(graph, user)
    region = Region(graph, opening, closing)
    inputs = users[0].operands[1 : 1 + users[0].attrs["count"]]
    prepare(region, inputs)
    derivatives.plan(region, inputs, is_reverse=True)
    backward = transpose(region, inputs, users)
    emitter = Emitter(graph)
    for user in users:
        with emitter.before(block_of(graph, user), user):
            if user.name == "suspend":
                results = [suspend(emitter, backward, compile)]
            else:
                results = _splice(emitter, backward, user)
        replace_op(graph, emitter.block, user, *results)


def _splice(emitter: Emitter, backward: Backward, user: Op) -> list[Value]:
    count, inputs = user.attrs["count"], backward.graph.inputs
    pairs = zip(map(emitter.wrap, user.operands[1 + count :]), inputs, strict=False)
    given = [emitter.conform(g, like).value for g, like in pairs] + backward.residuals
    blocks = copy_graph(backward.graph, dict(zip(inputs, given, strict=True)))
    emitter.jump(blocks[0])
    emitter.block = next(block for block in blocks if block.terminator.name == "return")
    return list(emitter.block.ops.pop().operands)


def _remove_cuts(graph: Graph) -> None:
    """With no derivative left to take, these ops only copy."""
    emitter, copies = Emitter(graph), dict[Value, Value]()
    for block in graph.blocks():
        for op in [op for op in block.ops if op.name in _COPIES]:
            sources = custom_parts(op)[0] if op.name == "custom" else op.operands[:1]
            with emitter.before(block, op):
                for result, source in zip(op.results, sources, strict=True):
                    copies[result] = emitter.conform(emitter.wrap(source), source, copy=True).value
    remove(graph.blocks(), lambda op: op.name in _COPIES)
    graph.replace(copies)
