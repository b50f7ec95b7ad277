"""Reverse mode (VJP), by transposition: a linearised region becomes a forward and a backward run.

    linearised:                     forward:            backward(%gz):
      %c = cos %x                     %c = cos %x         %gy = multiply %gz, %w
      %dy = multiply %dx, %c    ->                        %gx = multiply %gy, %c
      %dz = multiply %dy, %w                              return %gx

The linear ops make up a linear map, and the transpose of a composition is the composition of the
transposes in the opposite order. So they are taken out of the forward run, and each is transposed,
last first: a value that was used twice gets a sum, and a write takes the cotangent of what it wrote
and leaves zero. The backward graph has the region's control flow reversed, and follows the path
that the forward run recorded. Tapes bring it the other values that it needs.

The backward graph leaves all that it is given as it found it, so it can run any number of times.
"""

from __future__ import annotations

from collections.abc import Sequence

from pijit.autodiff.analysis.activity import Activity
from pijit.autodiff.analysis.overwrites import Stability
from pijit.autodiff.backward.branch_tape import BranchTape
from pijit.autodiff.backward.checkpoints import plan_checkpoints
from pijit.autodiff.backward.containers import Slots
from pijit.autodiff.backward.cotangents import Adjoints, repeats_elements, views_of
from pijit.autodiff.backward.rules import EFFECTS, RULES, Step
from pijit.autodiff.backward.tape import Recall
from pijit.autodiff.jvp import Linearizer
from pijit.autodiff.regions import Region
from pijit.autodiff.singularities import Singularities, are_finite, is_product, refuse_nan
from pijit.ir.analysis.aliases import is_view, item_of, root_of
from pijit.ir.analysis.control_flow import Incoming
from pijit.ir.edit import keep_parameters, refill
from pijit.ir.graph import Block, Edge, Graph, Op, Value
from pijit.ir.ops.derivatives import packed
from pijit.ir.terms import Emitter, Term, is_array, refusal
from pijit.ir.types import BOOL
from pijit.records import dataclass

# Linear ops that look only at the sizes of their other array operands.
_MARKS = ("watch", "custom", "linear")


class Inseparable(Exception):  # noqa: N818
    """A subroutine's derivative cannot be kept apart from its caller's."""


@dataclass(frozen=True)
class Backward:
    """The graph takes the outputs' cotangents, then the residuals, and returns the inputs'.

    The `exposed` residuals may share memory with the region's inputs or outputs.
    """

    graph: Graph
    residuals: list[Value]
    shadows: set[Value]
    exposed: set[Value]


def transpose(region: Region, inputs: Sequence[Value], users: Sequence[Op]) -> Backward:
    """`users` are the ops that will run the backward graph. Each must start a block of its own."""
    paths, outputs = BranchTape(region), region.outputs
    forward = Linearizer(region, Activity(region, inputs), symbolic=True)
    forward.run(dict.fromkeys(inputs))
    with forward.before(region.last, region.closing):
        tangents = [forward.tangents.get(output, output) for output in outputs]
        forward.emit("derived", region.opening.result, *tangents)
        forward.mark(region.last.ops[-1])
    return _Reverser(forward, paths, inputs, users).run()


class _Reverser:
    def __init__(
        self, forward: Linearizer, paths: BranchTape, inputs: Sequence[Value], users: Sequence[Op]
    ) -> None:
        self.forward, self.paths, self.inputs, self.users = forward, paths, inputs, users
        self.region = forward.region
        singularities = Singularities(forward)
        self.guards = {op: singularities.guard(op) for op in forward.origins if is_product(op)}
        with forward.before(self.region.last, self.region.closing):
            self.is_finite = are_finite(forward, self.region.outputs).value
        forward.helpers.difference_update(self.region.last.ops)
        self.is_stable = Stability(self.region, users)
        self.overwrites = self.is_stable.overwrites
        self._refuse_broadcast_shadows()
        self.live = self._find_live()
        self._copy_unstable_operands()
        self.slots = Slots(forward, self.overwrites)
        self.emitter = Emitter(Graph(f"{forward.graph.name}.backward"))
        self.recall = Recall(forward, paths, self.emitter, self.is_stable)
        self.cotangents = [self.emitter.input(packed(v.type)) for v in self.region.outputs]
        self.found: dict[Value, Value] = {}
        self.heads: dict[Block, Block] = {}
        # Empty blocks, filled in later: where the reverse of a block ends, and of an iteration.
        self.tails: dict[Block, Block] = {}
        self.latches: dict[Block, Block] = {}
        self.waiting: list[tuple[Block, Block, Adjoints]] = []

    def run(self) -> Backward:
        emitter, recall = self.emitter, self.recall
        emitter.go_on_in(Block())
        self.waiting.append((self.region.last, emitter.block, Adjoints(recall, self.overwrites)))
        while self.waiting:
            block, reverse, adjoints = self.waiting.pop()
            emitter.block = reverse
            self._reverse_block(block, adjoints)
        shadows = self._remove_linear_ops()
        recall.write_tapes(self._is_exposed)
        self._move_tops()
        loops = [
            each for each in self.paths.loops if not self.paths.is_repeated(each.entries[0].source)
        ]
        if self.region.is_subroutine:
            # Its backward run only reads what it is given, which shadows and checkpoints would not.
            if shadows or any(plan_checkpoints(recall, self.overwrites, loop) for loop in loops):
                raise Inseparable
        elif [op.name for op in self.users] == ["pull"] and self._runs_once(self.users[0]):
            for loop in loops:
                if replay := plan_checkpoints(recall, self.overwrites, loop):
                    replay.emit(self.latches[loop.header])
        recall.variables.finish(emitter.graph)
        by_input = {input: value for value, input in recall.residuals.items()}
        residuals = [by_input[input] for input in emitter.graph.inputs[len(self.cotangents) :]]
        exposed = {value for value in residuals if is_array(value) and self._is_exposed(value)}
        return Backward(emitter.graph, residuals, shadows, exposed)

    def _is_exposed(self, value: Value) -> bool:
        """Whether the caller can write to the array before it calls a suspended pullback."""
        if value in self.forward.linear or all(op.name != "suspend" for op in self.users):
            return False
        class_of = self.overwrites.classes.of
        outputs = map(class_of, self.region.results)
        return class_of(value) in self.is_stable.foreign.union(outputs)

    def _runs_once(self, user: Op) -> bool:
        flow = self.region.flow
        block = next(block for block in flow.blocks if block.ops[0] is user)
        return flow.loop_of.get(block) is flow.loop_of.get(self.region.first)

    def _is_carried(self, value: Value) -> bool:
        """Whether the backward run passes the value's cotangent from block to block."""
        is_number = value in self.forward.linear and hasattr(value.type, "dtype")
        return is_number and not self.overwrites.is_shared(value)

    def _find_live(self) -> dict[Block, list[Value]]:
        """The roots that may be used after each block's end, in a fixed order."""
        region = self.region
        before: dict[Block, set[Value]] = {block: set() for block in region.blocks}
        after = dict(before)
        changed = True
        while changed:
            changed = False
            for block in reversed(region.blocks):
                live: set[Value] = set()
                for edge in region.edges(block):
                    live |= before[edge.target]
                    live.update(root_of(a) for a, p in edge.bindings() if self._is_carried(p))
                after[block] = set(filter(self._is_carried, live))
                for op in (op for op in block.ops if op in self.forward.linear_ops):
                    live.update(map(root_of, op.operands))
                live.difference_update(block.parameters, *(op.results for op in block.ops))
                live = set(filter(self._is_carried, live))
                changed |= live != before[block]
                before[block] = live
        rank = {value: number for number, value in enumerate(region.homes())}
        return {block: sorted(live, key=rank.__getitem__) for block, live in after.items()}

    def _refuse_broadcast_shadows(self) -> None:
        for block in self.region.blocks:
            kept = [value for op in block.ops for value in item_of(op)]
            for value in kept + [v for edge in self.region.edges(block) for v in edge.arguments]:
                if value in self.forward.linear and self.overwrites.is_shared(value):
                    for op in filter(repeats_elements, views_of(value)):
                        raise refusal(op, "a broadcast view is kept while its array is written")

    def _copy_unstable_operands(self) -> None:
        forward = self.forward
        for block in self.region.blocks:
            forward.block = block
            for op in refill(block):
                if op in forward.linear_ops and op.name not in (*_MARKS, "derived"):
                    forward.where = op.where
                    op.operands = tuple(self._stable(op, value) for value in op.operands)
                block.ops.append(op)

    def _stable(self, op: Op, value: Value) -> Value:
        if value in self.forward.linear or not is_array(value) or self.is_stable(op, value):
            return value
        return self.forward.wrap(value).copy().value

    def _reverse_block(self, block: Block, adjoints: Adjoints) -> None:
        emitter, recall = self.emitter, self.recall
        recall.enter(block)
        for op in [op for op in reversed(block.ops) if op in self.forward.linear_ops]:
            emitter.where = op.where
            adjoints.next_op()
            self._reverse_op(op, adjoints)
        adjoints.end_block()
        if block is self.region.first:
            self._return([self.found[value] for value in self.inputs])
            return
        selector = self.paths.iterations.get(block) or self.paths.selectors.get(block)
        choice = recall(selector) if selector else None
        for loop in self.paths.loops_around(self.region.flow.predecessors(block)[0]):
            if block not in loop:
                iteration = self.paths.iterations[loop.header]
                last = recall(iteration).value
                recall.variables.write(emitter.block, iteration, last)
        emitter.go_on_in(self.tails.setdefault(block, Block()))
        emitter.go_on_in(Block())
        self._reverse_edges(block, choice, adjoints)

    def _return(self, found: list[Value]) -> None:
        emitter = self.emitter
        emitter.where = self.region.last_line
        if not self.region.is_subroutine:  # whose caller may yet make a zero of a NaN
            is_finite = self.recall.residual(self.is_finite)
            is_owed = are_finite(emitter, self.cotangents) & is_finite
            refuse_nan(emitter, found, is_owed, may_call=bool(self.region.calls))
        emitter.emit("return", *found)

    def _reverse_op(self, op: Op, adjoints: Adjoints) -> None:
        step = Step(op, adjoints, self.guards.get(op))
        if op in self.slots:
            self.slots.transpose(op, adjoints)
        elif op.name == "derived":
            for tangent, cotangent in zip(op.operands[1:], self.cotangents, strict=True):
                adjoints.add(tangent, self.emitter.wrap(cotangent).conj())
        elif op.name == "watch":
            self.found[op.operands[0]] = self._finished(op.result, adjoints)
        elif op.name in EFFECTS:
            EFFECTS[op.name](step)
        elif not is_view(op) and (g := adjoints.take(op.result)):
            RULES[op.name](step, g)

    def _finished(self, seed: Value, adjoints: Adjoints) -> Value:
        is_shared = self.overwrites.is_shared(seed)
        g = adjoints.take(seed) if is_shared else self.emitter.wrap(adjoints.give_up(seed))
        assert g
        return self.emitter.conform(g.conj(), seed).value

    def _reverse_edges(self, block: Block, choice: Term | None, adjoints: Adjoints) -> None:
        emitter, incoming = self.emitter, self.region.flow.incoming[block]
        if block in self.paths.iterations:
            loop = self.paths.loop_of[block]
            incoming = [*loop.back_edges, *loop.entries]
        for number, arrival in enumerate(incoming):
            rest = Block()
            if choice and number < len(incoming) - 1:
                is_taken = choice if choice.value.type == BOOL else choice.equals(number)
                is_taken = choice > 0 if block in self.paths.iterations else is_taken
                emitter.branch(is_taken.value, Edge(taken := Block()), Edge(rest))
                emitter.block = taken
            if choice and block in self.paths.iterations and number == 0:
                emitter.go_on_in(self.latches.setdefault(block, Block()))
                emitter.go_on_in(Block())
                self.recall.variables.write(
                    emitter.block, self.paths.iterations[block], (choice - 1).value
                )
            self._reverse_edge(arrival, adjoints.fork())
            emitter.block = rest

    def _reverse_edge(self, arrival: Incoming, adjoints: Adjoints) -> None:
        (source, edge), emitter, recall = arrival, self.emitter, self.recall
        recall.enter(source)
        carried = [(a, p) for a, p in edge.bindings() if self._is_carried(p)]
        for argument, g in [(a, adjoints.take(p)) for a, p in carried]:
            adjoints.add(argument, g)
        adjoints.next_op()
        if len(self.region.edges(source)) == 1:
            self.waiting.append((source, emitter.block, adjoints))
            return
        arguments = [adjoints.give_up(root) for root in self.live[source]]
        if source not in self.heads:
            head = self.heads[source] = Block([Value(packed(v.type)) for v in self.live[source]])
            start = Adjoints(recall, self.overwrites)
            for root, parameter in zip(self.live[source], head.parameters, strict=True):
                start.own(root, emitter.wrap(parameter))
            self.waiting.append((source, head, start))
        emitter.jump(self.heads[source], *arguments)

    def _move_tops(self) -> None:
        """Start each tape's position at its end, and step back as its block's reverse ends."""
        emitter, variables = self.emitter, self.recall.variables
        for tape in self.recall.tapes.values():
            if self.paths.is_repeated(tape.block):
                entry, tail = emitter.graph.entry, self.tails[tape.block]
                with emitter.before(entry, entry.terminator):
                    last = emitter.term("list_length", tape.read) - 1
                    variables.write(entry, tape.top, last.value)
                with emitter.before(tail, tail.terminator):
                    top = emitter.wrap(variables.read(tail, tape.top))
                    variables.write(tail, tape.top, (top - 1).value)

    def _remove_linear_ops(self) -> set[Value]:
        """Leave the forward run with no tangents but the shadows of shared classes, all zero."""
        forward = self.forward
        shadows = set(filter(self.overwrites.is_shared, forward.linear))
        for block in self.region.blocks:
            forward.block = block
            for op in refill(block):
                if op not in forward.linear_ops or (is_view(op) and op.result in shadows):
                    block.ops.append(op)
                    continue
                for shadow in shadows.intersection(op.results):
                    zeros = forward.zeros(shadow).value.op
                    assert zeros
                    shadow.op, zeros.results = zeros, (shadow,)
        keep_parameters(self.region.flow, lambda p: p in shadows or p not in forward.linear)
        return shadows
