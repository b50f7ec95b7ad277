"""Turns the exits of a finished graph into descriptors, which hold nothing of the compiler's."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from pijit.capture.snapshots import SnapshotState
from pijit.capture.state import CallStack, Frame, State, nodes_in
from pijit.capture.values.nodes import (
    ArrayNode,
    Compound,
    Constant,
    NativeNode,
    NumberNode,
    ObjectNode,
    Ref,
    StructNode,
    ValueNode,
    reachable,
)
from pijit.deopt import descriptors
from pijit.deopt.descriptors import (
    Description,
    ExitDescriptor,
    Literal,
    Mutable,
    Operand,
    ProgramState,
    Variable,
)
from pijit.ir.graph import Const, Exit, Value

_NO_STATE = descriptors.ProgramState((), (), {}, {})


class Describer:
    """For the exits of one graph. Each node, frame and snapshot is described once."""

    def __init__(self) -> None:
        self._variables: dict[Value, Variable] = {}
        self._nodes: dict[ValueNode, Description] = {}
        # An op that was made for a derivative has no frames to go back to.
        self._states: dict[SnapshotState | None, descriptors.ProgramState] = {None: _NO_STATE}
        self._mutables = collections.defaultdict[Ref, descriptors.Mutable](descriptors.Mutable)
        self._calls: dict[int, descriptors.WaitingCalls] = {}

    def exit(self, exit: Exit) -> ExitDescriptor:
        plan, recipe = exit.snapshot.state, exit.snapshot.recipe
        if plan not in self._states:
            self._states[plan] = self._state(plan)
        state = self._states[plan]
        return ExitDescriptor(exit.reason, exit.where, exit.site, exit.detail, state, recipe)

    def record(self, template: State) -> tuple[Description, ProgramState, Mapping[Ref, Mutable]]:
        """The one value on a stack, whose variables are the parameters of the state's block."""
        variables = tuple(map(self._variable, template.block.parameters))
        state = ProgramState(variables, (), self._heap(template.frames, template.heap), {})
        return self._node(template.frame.stack[0]), state, self._mutables

    def _state(self, plan: SnapshotState) -> descriptors.ProgramState:
        frames = (self._frame(f, self._waiting(f.calls) if f.calls else None) for f in plan.frames)
        return descriptors.ProgramState(
            tuple(map(self._variable, plan.values)),
            tuple(frames),
            self._heap(plan.frames, plan.heap),
            {self._node(node): self._operand(origin) for node, origin in plan.origins.items()},
        )

    def _variable(self, value: Value) -> Variable:
        return self._variables.setdefault(value, len(self._variables))

    def _operand(self, value: Value) -> Operand:
        return Literal(value.value) if isinstance(value, Const) else self._variable(value)

    def _frame(
        self, frame: Frame, waiting: descriptors.WaitingCalls | None = None
    ) -> descriptors.FrameState:
        return descriptors.FrameState(
            frame.code,
            frame.globals,
            frame.index,
            {name: self._node(node) for name, node in frame.locals.items()},
            tuple(map(self._node, frame.stack)),
            frame.discards,
            frame.repeats,
            len(frame.stack) - frame.instruction.arg[0] if frame.advances else None,
            waiting,
        )

    def _waiting(self, stack: CallStack) -> descriptors.WaitingCalls:
        if id(stack) not in self._calls:
            places = tuple(
                descriptors.RecursiveCall(
                    tuple(map(self._frame, call.frames)),
                    self._heap(call.frames, call.heap),
                    self._variable(stack.lists[call.record]) if call.record else None,
                    tuple(map(self._variable, call.saved)),
                )
                for call in stack.waiting
            )
            numbers = self._variable(next(iter(stack.lists.values())))
            shared = tuple(self._mutables[ref] for ref in stack.shared)
            self._calls[id(stack)] = descriptors.WaitingCalls(numbers, places, shared)
        return self._calls[id(stack)]

    def _heap(self, frames: Sequence[Frame], heap: Mapping[Ref, ValueNode]) -> descriptors.Heap:
        """The part of the heap that the frames can reach."""
        shared = [ref for frame in frames if frame.calls for ref in frame.calls.shared]
        nodes = reachable((*nodes_in(frames), *shared), heap) if heap else ()
        refs = (node for node in nodes if isinstance(node, Ref) and node in heap)
        return {self._mutables[ref]: self._node(heap[ref]) for ref in refs}

    def _node(self, node: ValueNode) -> Description:
        if node not in self._nodes:
            self._nodes[node] = self._describe(node)
        return self._nodes[node]

    def _describe(self, node: ValueNode) -> Description:
        if isinstance(node, Constant):
            return Literal(node.value)
        if isinstance(node, Ref):
            return self._mutables[node]
        if isinstance(node, NumberNode):
            value, is_numpy = self._operand(node.value), self._operand(node.is_numpy)
            return descriptors.Number(value, is_numpy, self._origin(node))
        if isinstance(node, Compound):
            parts = tuple(map(self._node, node.parts))
            return descriptors.Virtual(node.kind, node.data, parts, self._origin(node))
        if isinstance(node, NativeNode) and not node.container_class.is_boxed_as_it_is:
            return descriptors.Container(self._operand(node.value), node.container_class)
        assert isinstance(node, ArrayNode | ObjectNode | NativeNode | StructNode)
        return descriptors.Boxed(self._operand(node.value))

    def _origin(self, node: NumberNode | Compound) -> Operand | None:
        origin = node.origin or node.maybe_origin
        return self._operand(origin) if origin else None
