"""The entry point of capture: a call or an OSR entry becomes one graph and its guards.

Capture is optimistic. When it finds that an earlier choice was too narrow, as when a native list
escapes, it records that in its `Plans` and starts again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pijit.bytecode.cfg import flow, reads_signatures
from pijit.bytecode.decode import Decoded, DecodeError, decode
from pijit.bytecode.definite_assignment import yields_in_handlers
from pijit.bytecode.start import Start
from pijit.capture.containers.mappings import review_gaps
from pijit.capture.fuel import MOST_INSTRUCTIONS, MOST_RESTARTS, Fuel
from pijit.capture.generators.advancing import end_of_stretch
from pijit.capture.guards.inputs import Inputs
from pijit.capture.interpreter import run_frame
from pijit.capture.observable.dead_variables import cells_of
from pijit.capture.observable.identity import review_identities
from pijit.capture.observable.lifetimes import begin, remains_of
from pijit.capture.opcodes.table import Finish
from pijit.capture.osr_entry import adopt
from pijit.capture.restart_plans import Plans, RestartCapture
from pijit.capture.state import NULL, Frame, State
from pijit.capture.tracer import Declined, Fact, Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.nodes import Constant, StructEscapes
from pijit.capture.values.struct_layouts import follow_plans, review_structs
from pijit.errors import GradientError, Reason
from pijit.ir.graph import Exit, Graph
from pijit.profiling import questions
from pijit.profiling.profile import Assumption, Profile, Speculation, UnknownResults
from pijit.records import dataclass
from pijit.settings import Optimisation

_EAGER_RESTARTS = 3
_SUSPENDS = "a coroutine, or a generator other than from one yield to the next once it is hot"


@dataclass(frozen=True)
class Capture:
    """`observes` is set when the graph meets objects of unknown type, and notes what they are.

    `assumed` holds the speculations for which capture has another way, should they fail.
    """

    graph: Graph
    inputs: Inputs
    facts: list[Fact]
    observes: bool
    assumed: set[Assumption]
    inlined: tuple[Decoded, ...]

    @property
    def returns(self) -> bool:
        return any(block.terminator.name == "return" for block in self.graph.blocks())

    def exits(self, reason: Reason) -> list[Exit]:
        return [op.exit for op in self.graph.ops() if op.exit and op.exit.reason is reason]


def _decoded(start: Start) -> Decoded:
    try:
        decoded = decode(start.code)
    except DecodeError as error:
        raise Declined(Reason.UNSUPPORTED, str(error), start.where) from None
    if decoded.suspends and (not start.index or yields_in_handlers(decoded)):
        raise Declined(Reason.UNSUPPORTED, _SUSPENDS, start.where)
    if len(decoded.instructions) > MOST_INSTRUCTIONS:
        raise Declined(Reason.LIMIT, f"more than {MOST_INSTRUCTIONS} instructions", start.where)
    if reads_signatures(start.code):
        raise Declined(Reason.FRAME, "it reads its own parameters from its frame", start.where)
    if flow(decoded).irreducible:
        raise Declined(Reason.UNSUPPORTED, "a loop with two entries", start.where)
    return decoded


def _is_stored_in_loop(decoded: Decoded, name: str) -> bool:
    """Such a flag is likely to have its other value at the next entry."""
    return any(name in loop.stored for loop in flow(decoded).body.loops())


def _first_state(start: Start, arguments: Sequence[Any], inputs: Inputs) -> State:
    decoded = _decoded(start)
    frame = Frame(decoded, start.globals, {}, index=start.index, resumed=bool(start.index))
    state = State([frame], inputs.graph.entry)
    names = decoded.parameters if start.names is None else start.names
    slots = [f"stack[{depth}]" for depth, is_null in enumerate(start.nulls) if not is_null]
    prefix = f"{start.code.co_name}@{start.index}:" if start.index else ""
    sources = [
        inputs.argument(number, prefix + name, arguments[number])
        for number, name in enumerate((*names, *slots))
    ]
    dead = set(names) - frame.live() - cells_of(frame) if start.index else set()
    for source in sources:
        inputs.note(source)
    for name, source in zip(names, sources, strict=False):
        if name in dead:
            frame.locals[name] = remains_of(inputs.dead(source))
        elif start.index and source.example is NULL.value:
            inputs.fix_identity(source, stable=False)  # the variable is unbound
        else:
            if start.index and type(source.example) is bool and _is_stored_in_loop(decoded, name):
                inputs.ask(questions.fixes_identity, source.path, 1, not source.example)
            frame.locals[name] = inputs.wrap(source)
    frame.locals |= dict(zip(decoded.free, map(Constant, start.cells), strict=False))
    values = iter(sources[len(names) :])
    for is_null in start.nulls:
        frame.stack.append(NULL if is_null else adopt(inputs, state, next(values)))
    return state


def _return(t: Tracer, finish: Finish) -> None:
    frame = t.frame
    result = end_of_stretch(frame, finish.yields) if frame.decoded.suspends else frame.stack[-1]
    t.emit("return", box(t, result, final=True))


def _may_have_structs(start: Start, profile: Profile, fuel: Fuel) -> bool:
    """The objects of a part of a program, or of a generator's stretch, soon go to Python."""
    is_whole = not (fuel.has_other_parts or _decoded(start).suspends)
    is_wanted = Optimisation.STRUCTS.is_on and profile.holds(Speculation.STRUCTS)
    return is_whole and is_wanted and not fuel.has_lost_structs


def _is_due_to_structs(t: Tracer, error: BaseException) -> bool:
    """Whether only real instances can get past this error. Under a stale plan it means nothing."""
    if not (t.plans.has_structs and isinstance(error, Exception)):
        return False
    try:
        t.plans.is_stale |= follow_plans(t)
    except StructEscapes:
        return True
    suspects = (StructEscapes, GradientError) if t.structs else StructEscapes
    return isinstance(error, suspects) and not t.plans.is_stale


def capture(
    start: Start,
    arguments: Sequence[Any],
    profile: Profile,
    fullgraph: bool = False,
    configure: Callable[[Inputs], None] = lambda inputs: None,
    unknown_results: UnknownResults = UnknownResults.OBSERVE,
    fuel: Fuel | None = None,
) -> Capture:
    """Raises Declined if none of the frame can be compiled."""
    if reader := profile.frame_reader:
        raise Declined(Reason.FRAME, f"{reader.detail} reads its caller's variables", reader.where)
    fuel = fuel or Fuel()
    plans = Plans(has_structs=_may_have_structs(start, profile, fuel))
    predication = Speculation.PREDICATION_AFTER_OSR if start.index else Speculation.PREDICATION
    forget_questions = profile.savepoint()
    for restarts in range(MOST_RESTARTS):
        forget_questions()
        plans.defers_restarts, plans.is_stale = restarts >= _EAGER_RESTARTS, False
        may_predicate = profile.holds(predication)
        graph = Graph(start.code.co_name, speculative=may_predicate, has_handlers=False)
        configure(inputs := Inputs(graph, profile))
        inputs.expects_variety = fuel.is_partial
        first = _first_state(start, arguments, inputs)
        t = Tracer(inputs, plans, fuel, first, fullgraph, unknown_results)
        try:
            begin(t)
            for state, finish in run_frame(t, t.state):
                list(t.explore(state, functools.partial(_return, t, finish)))
            review_gaps(t)
            review_structs(t)
            t.finish()
            review_identities(t)
            plans.is_stale |= follow_plans(t)
            if plans.is_stale:
                raise RestartCapture
        except BaseException as error:
            inputs.close()
            if _is_due_to_structs(t, error):
                plans = Plans()
                fuel.lose_structs()
                continue
            # What goes wrong under a stale plan may not go wrong under the new one.
            if not isinstance(error, Exception if plans.is_stale else RestartCapture):
                raise
            if limit := fuel.restart():
                raise Declined(Reason.LIMIT, limit, start.where) from None
            continue
        graph.replace(inputs.fixed)
        return Capture(graph, inputs, t.facts, t.observes, t.assumed, tuple(t.interpreted))
    raise Declined(Reason.LIMIT, f"more than {MOST_RESTARTS} containers to plan", start.where)
