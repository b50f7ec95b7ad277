"""Differentiates a subroutine once for each signature, and so keeps its calls as calls.

In forward mode the derivative is one subroutine, which takes and gives tangents beside the values.
In reverse mode it is two. The first also gives the residuals, and the second takes them:

    %y = invoke %x, %w {callee=@f}   ->   %y, %r = invoke %x, %w {callee=@f.forward}
                                          ...
                                          %gx, %env = invoke %gy, %w, %r {callee=@f.backward}
                                          %gw = env_open %env

The cotangents of the callee's arguments are results. Those of the weights that it captures come
back in an environment, by its handle.

A signature says which operands and results are active, which are captured weights, and which may be
the value of a pole. A call is inlined again wherever that is too little to give the derivative that
the whole graph would have, or where the call would cost the memory that checkpoints save.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pijit.autodiff.analysis.activity import Activity, sources_of_results
from pijit.autodiff.backward.calls import stub_of
from pijit.autodiff.backward.transposition import Inseparable, transpose
from pijit.autodiff.curvature import is_near_cusp
from pijit.autodiff.jvp import Linearizer
from pijit.autodiff.preparation import lower_recurrences, prepare
from pijit.autodiff.regions import CallDerivative, Hazard, Region, Wrapped, remove_region
from pijit.autodiff.singularities import Singularities, hazards_in, may_be_infinite, minds_infinity
from pijit.errors import GradientError
from pijit.ir.edit import block_of, replace_op
from pijit.ir.graph import Graph, Op, Value
from pijit.ir.ops.derivatives import packed
from pijit.ir.ops.partials import name_of
from pijit.ir.ops.subroutines import Subroutine, callee_of, with_subroutines
from pijit.ir.subroutines import graph_like, inline, returning_block
from pijit.ir.terms import Emitter, is_array
from pijit.ir.types import Dict, List
from pijit.records import dataclass

Positions = tuple[int, ...]


@dataclass(frozen=True)
class _Mode:
    """What all the calls in one region have in common."""

    is_reverse: bool
    level: int | None
    is_nested: bool
    hazards: Hazard
    are_summed: bool  # whether several may add to the cotangent of one array


@dataclass(frozen=True)
class _Signature:
    """`inputs` and `outputs` are the active ones. `captured` and `infinite` are among `inputs`."""

    callee: Subroutine
    mode: _Mode
    inputs: Positions
    outputs: Positions
    captured: Positions
    infinite: Positions


class Derivatives:
    """Those of one compile's subroutines. `optimise` is run on each graph that is made."""

    def __init__(self, optimise: Callable[[Graph], None]) -> None:
        self._optimise = optimise
        self._made: dict[_Signature, CallDerivative | None] = {}

    def plan(self, region: Region, inputs: Sequence[Value], *, is_reverse: bool) -> None:
        """Give each active call of a prepared region its derivative, or else inline it."""
        while calls := [op for op in region.ops() if op.name == "invoke"]:
            if not _has_cube_root(region.graph):
                if not (calls := self._assign(region, Activity(region, inputs), is_reverse)):
                    return
            for call in calls:
                inline(region.graph, call)
            region.refresh()
            region.calls.clear()
            lower_recurrences(region, Activity(region, inputs))

    def _assign(self, region: Region, activity: Activity, is_reverse: bool) -> list[Op]:
        """Gives the calls that get no derivative."""
        infinite, refused = set(region.infinite), []
        hazards, are_summed = (
            hazards_in(region, activity),
            is_reverse and _shares_arrays(region, activity),
        )
        mode = _Mode(is_reverse, region.level, region.is_nested, hazards, are_summed)
        for block in region.blocks:
            for op in (op for op in block.ops if any(v in activity for v in op.results)):
                if op.name != "invoke":
                    infinite.update(op.results if may_be_infinite(op, infinite, activity) else ())
                elif any(v in activity and is_near_cusp(v, region.is_nested) for v in op.operands):
                    refused.append(op)
                elif (signature := _signature(op, mode, activity, infinite)).outputs:
                    found = self._derivative(signature)
                    # A tape cannot hold tapes.
                    if found and (not _has_tapes(found) or region.runs_once(block)):
                        region.calls[op] = found
                        infinite.update(op.results[n] for n in found.infinite)
                    else:
                        refused.append(op)
        if not refused:
            region.infinite = infinite
        return refused

    def _derivative(self, signature: _Signature) -> CallDerivative | None:
        if signature not in self._made:
            try:
                self._made[signature] = self._differentiate(signature)
            except (GradientError, Inseparable):  # an error is for the inlined call to raise
                self._made[signature] = None
        return self._made[signature]

    def _differentiate(self, signature: _Signature) -> CallDerivative:
        mode = signature.mode
        wrapped = Wrapped(signature.callee, mode.level, signature.inputs, signature.outputs)
        watches, graph = wrapped.watches, wrapped.graph
        for position in signature.captured:
            watch = watches[position].op
            assert watch
            watch.attrs["key"] = position
        region, inputs = wrapped.region(is_nested=mode.is_nested), list(watches.values())
        region.hazards, region.is_summed = mode.hazards, mode.are_summed
        region.infinite = {watches[position] for position in signature.infinite}
        prepare(region, inputs)
        self.plan(region, inputs, is_reverse=mode.is_reverse)
        if any(is_near_cusp(output, region.is_nested) for output in region.outputs):
            raise Inseparable
        if mode.is_reverse:
            extra, backward, residuals = self._reverse(signature, wrapped, region)
        else:
            extra, backward, residuals = _push(wrapped, region), None, ()
        outputs = zip(signature.outputs, region.outputs, strict=True)
        infinite = tuple(position for position, value in outputs if value in region.infinite)
        wrapped.ending.operands += tuple(extra)
        replace_op(graph, block_of(graph, wrapped.user), wrapped.user)
        replace_op(graph, region.last, region.closing)
        remove_region(graph, region.opening)
        graph.name += ".forward" if mode.is_reverse else ".jvp"
        given = signature.inputs, signature.outputs
        return CallDerivative(self._finished(graph), backward, *given, residuals, infinite)

    def _reverse(
        self, signature: _Signature, wrapped: Wrapped, region: Region
    ) -> tuple[list[Value], Graph, Positions]:
        """The forward run's further results, the backward stub, and where its residuals are."""
        backward = transpose(region, list(wrapped.watches.values()), [wrapped.user])
        known = [wrapped.watches.get(n, value) for n, value in enumerate(wrapped.graph.inputs)]
        known += wrapped.ending.operands
        further = [value for value in backward.residuals if value not in known]
        residuals = tuple(map((known + further).index, backward.residuals))
        emitter = Emitter(wrapped.graph)
        with emitter.before(block_of(wrapped.graph, wrapped.ending), wrapped.ending):
            extra = [emitter.wrap(v).copy().value if v in backward.exposed else v for v in further]
        graph = graph_like(wrapped.graph, f"{wrapped.graph.name}.backward")
        graph.entry = backward.graph.entry
        captured = [position in signature.captured for position in signature.inputs]
        stub = stub_of(graph, captured, self._finished, are_summed=signature.mode.are_summed)
        return extra, stub, residuals

    def _finished(self, graph: Graph) -> Subroutine:
        last = returning_block(graph.blocks())
        assert last
        results = tuple(value.type for value in last.terminator.operands)
        self._optimise(graph)
        return Subroutine(graph, results)


def _push(wrapped: Wrapped, region: Region) -> list[Value]:
    """Gives the outputs' tangents. Those of the inputs become the graph's last inputs."""
    forward = Linearizer(region, Activity(region, list(wrapped.watches.values())), symbolic=False)
    forward.run({watch: forward.input(packed(watch.type)) for watch in wrapped.watches.values()})
    Singularities(forward).guard_tangents()
    with forward.before(region.last, region.closing):
        return [
            forward.conform(forward.tangent_or_zero(v), v, copy=True).value for v in region.outputs
        ]


def _shares_arrays(region: Region, activity: Activity) -> bool:
    """Whether a call is repeated, or two take one active array."""
    calls = {op: block for block in region.blocks for op in block.ops if op.name == "invoke"}
    arrays = [v for op in calls for v in op.operands if is_array(v) and v in activity]
    is_repeated = not all(map(region.runs_once, calls.values()))
    return region.is_summed or is_repeated or len(set(arrays)) < len(arrays)


def _has_cube_root(graph: Graph) -> bool:
    """What undoes one is looked for in one graph only."""
    return any(name_of(op) == "cbrt" for each in with_subroutines(graph) for op in each.ops())


def _has_tapes(derivative: CallDerivative) -> bool:
    return any(isinstance(type, List | Dict) for type in derivative.forward.results)


def _signature(call: Op, mode: _Mode, activity: Activity, infinite: set[Value]) -> _Signature:
    callee, operands, sources = callee_of(call), call.operands, sources_of_results(call, mode.level)
    moving = [[n for n in each if operands[n] in activity] for each in sources]
    outputs = tuple(n for n, value in enumerate(call.results) if value in activity and moving[n])
    inputs = tuple(sorted({n for output in outputs for n in moving[output]}))
    # No derivative is taken of an environment.
    has_environment = mode.is_reverse and not mode.is_nested
    captured = tuple(n for n in inputs if has_environment and _is_weight(operands[n]))
    poles = tuple(n for n in inputs if operands[n] in infinite and minds_infinity(callee, n))
    return _Signature(callee, mode, inputs, outputs, captured, poles)


def _is_weight(value: Value) -> bool:
    return value.op is not None and value.op.name == "watch" and "key" in value.op.attrs
