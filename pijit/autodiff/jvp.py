"""Forward mode (JVP, or linearisation): each active value gets a tangent, computed beside it.

    %y = sin %x                             %y = sin %x
    %z = multiply %y, %x            ->      %c = cos %x
                                            %dy = multiply %dx, %c
                                            %z = multiply %y, %x
                                            %dz = add (multiply %dy, %x), (multiply %dx, %y)

This is the chain rule, by the rule on each op's row. An array's tangent is written, viewed and
passed along edges just as the array is, so tangents alias exactly when their arrays do. A container
has a mirror: another container that holds the tangents of its items.

Control flow is left as it is, so the derivative is that of the path taken. Every op that takes a
tangent is linear in it, which makes the result the first half of reverse mode too.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pijit.autodiff.analysis.activity import Activity, is_from_heap, is_step
from pijit.autodiff.analysis.calls import describe, moves, number_boxed_by, sparse_use
from pijit.autodiff.analysis.external_calls import ExternalCall, external_call
from pijit.autodiff.curvature import Curvature
from pijit.autodiff.regions import CallDerivative, Region
from pijit.autodiff.rules.linear_map import LinearMap
from pijit.autodiff.rules.sparse import Held
from pijit.ir.analysis.aliases import field_types, is_container, is_view, item_of
from pijit.ir.builder import known_size
from pijit.ir.edit import refill
from pijit.ir.graph import Block, Exit, Op, Value
from pijit.ir.ops import OPS
from pijit.ir.ops.derivatives import custom_parts, packed
from pijit.ir.ops.table import NoRule, Place, SizeOf
from pijit.ir.terms import Tangents, Term, is_array, is_inexact, refusal
from pijit.ir.traits import loads_record, slot_stored, stores_record, writes_elements
from pijit.ir.types import OBJECT, Array, Dict, List, Record, Scalar, Type
from pijit.library.registry import look_up

_ADVICE = "give it a rule with pijit.custom_jvp, or cut it off with pijit.stop_gradient"


def record_of(fields: Sequence[Type]) -> Record:
    letters = [
        "a" if isinstance(f, Array) else "n" if isinstance(f, Scalar) else "o" for f in fields
    ]
    return Record(tuple(fields), f"({''.join(letters)})")


def container_of(like: Type, fields: Sequence[Type]) -> List | Dict:
    """A list, or a dict with the same keys, that holds other fields."""
    return Dict(like.key, record_of(fields)) if isinstance(like, Dict) else List(record_of(fields))


def _writeable(type: Type) -> Type:
    return replace(type, writeable=True) if isinstance(type, Array) else type


class Linearizer(Tangents):
    """`linear` holds the tangents, and `linear_ops` the ops that make or write them.

    `helpers` are the other ops that rules made, and `origins` gives the op whose rule made a linear
    one. With `symbolic`, the linear ops are never run, but are to be transposed.
    """

    def __init__(self, region: Region, activity: Activity, *, symbolic: bool) -> None:
        super().__init__(region.graph, region.first)
        self.region, self.activity, self.symbolic = region, activity, symbolic
        self.linear: set[Value] = set()
        self.linear_ops: set[Op] = set()
        self.helpers: set[Op] = set()
        self.origins: dict[Op, Op] = {}
        self.tangents: dict[Value, Value] = {}
        unboxes = (op for op in region.ops() if op.name == "unbox" and op.result in activity)
        self.active_calls = [*filter(None, map(external_call, unboxes))]
        self._origin = region.opening
        self.curvature = Curvature(self, self.helpers, is_nested=region.is_nested)
        self._primals: dict[Value, Value] = {}
        self._given: Mapping[Value, Value | None] = {}
        self._outside = region.outside_values()

    def run(self, given: Mapping[Value, Value | None]) -> None:
        """`given` has the tangent of each watched value, or None if symbolic."""
        region, self._given = self.region, given
        self._refuse_unreachable()
        for block in region.blocks:
            for parameter in [p for p in block.parameters if self._has_tangent(p)]:
                block.parameters.append(tangent := Value(self._tangent_type(parameter)))
                self._pair(parameter, tangent)
        for block in region.blocks:
            self._linearize_block(block)

    def emit(
        self, name: str, /, *operands: Value, exit: Exit | None = None, **attrs: Any
    ) -> tuple[Value, ...]:
        count = len(self.block.ops)
        results = super().emit(name, *operands, exit=exit, **attrs)
        for op in self.block.ops[count:]:
            if self.linear.isdisjoint(operands):
                self.helpers.add(op)
            else:
                self.mark(op)
        return results

    def mark(self, op: Op) -> None:
        self.helpers.discard(op)
        self.linear_ops.add(op)
        self.origins[op] = self._origin
        self.linear.update(value for value in op.results if _is_tangent_type(value))

    def primal_size(self, array: Value, axis: int) -> Value | SizeOf:
        """A size that is found without reading any tangent."""
        size = known_size(array, axis)
        while isinstance(size, SizeOf) and size.array in self._primals:
            size = known_size(self._primals[size.array], size.axis)
        return size

    def size(self, array: Value, axis: int) -> Value:
        size = self.primal_size(array, axis)
        return super().size(*size) if isinstance(size, SizeOf) else size

    def tangent(self, value: Value) -> Term | None:
        return self.wrap(self.tangents[value]) if value in self.tangents else None

    def tangent_or_zero(self, value: Value) -> Term:
        if tangent := self.tangent(value):
            return tangent
        zero = self.zeros(value)
        if zero.value.op:
            self.mark(zero.value.op)
        return zero

    def may_overlap(self, first: Value, second: Value) -> bool:
        return self.activity.classes.of(first) == self.activity.classes.of(second)

    def apply_linear(self, linear: LinearMap, tangent: Term, like: Term, *given: Value) -> Term:
        if self.symbolic:
            return self.term("linear", tangent, like, *given, map=linear)
        return linear.emit(self, tangent, like.sizes, given)

    def _has_tangent(self, value: Value) -> bool:
        return value.type != OBJECT and value in self.activity

    def _tangent_type(self, value: Value) -> Type:
        return self._mirror_type(self.activity.classes.of(value), value.type)

    def _mirror_type(self, alias_class: Hashable, type: Type) -> Type:
        if not isinstance(type, List | Dict):
            return _writeable(type)
        types, inner = field_types(type), self.activity.classes.field_of
        positions = [n for n in self.activity.fields_of(alias_class, type) if types[n] != OBJECT]
        return container_of(
            type, [self._mirror_type(inner(alias_class, n), types[n]) for n in positions]
        )

    def _fields(self, container: Value) -> list[int]:
        return [n for n in self.activity.fields(container) if field_types(container)[n] != OBJECT]

    def _pair(self, value: Value, tangent: Value) -> None:
        self.tangents[value] = tangent
        self.linear.add(tangent)
        self._primals.setdefault(tangent, value)

    def _refuse_unreachable(self) -> None:
        """Name the first place where a value that is needed passes into Python."""
        activity = self.activity
        for op in self.region.ops():
            is_call = op.name in ("call", "call_pure") and not (moves(op) or number_boxed_by(op))
            if is_call and op.result in activity and activity.is_computed(op.result):
                raise refusal(op, f"{describe(op)} has no derivative; {_ADVICE}")
        for op in self.region.ops():
            if slot_stored(op) and op.operands[-1] in activity:
                why = "a differentiated value is stored in an object that outlives the call"
                raise refusal(op, f"{why}, and is read back; keep it in a local variable")
        if any(is_container(value) and value in activity for value in self._outside):
            why = "a container made outside the function holds differentiated values"
            raise refusal(self.region.opening, why)

    def _linearize_block(self, block: Block) -> None:
        *ops, terminator = refill(block)
        self.block = block
        for op in ops:
            self.where, self._origin = op.where, op
            block.ops.append(op)
            if op is self.region.opening:
                for value in filter(self._has_tangent, self._outside):
                    self._start(value)
            try:
                self._linearize(op)
            except NotImplementedError:
                raise refusal(op, f"{_subject(op)} has no derivative; {_ADVICE}") from None
        for edge in self.region.edges(block):
            count = len(edge.arguments)
            pairs = zip(edge.arguments, edge.target.parameters[:count], strict=True)
            passed = [value for value, name in pairs if name in self.tangents]
            edge.arguments += tuple(self.tangent_or_zero(value).value for value in passed)
        block.ops.append(terminator)

    def _start(self, value: Value) -> None:
        """An older array into which the region writes derivatives starts with none."""
        if value in self.tangents:
            return
        if value.op and is_view(value.op):
            self._start(value.op.operands[0])
            self._linearize_value(value.op)
        else:
            self._pair(value, self.tangent_or_zero(value).value)

    def _linearize(self, op: Op) -> None:
        if op.name == "watch" and op.result in self._given:
            self._seed(op)
        elif op.name == "invoke":
            if op in self.region.calls:
                self._call(op, self.region.calls[op])
        elif op.name == "custom":
            self._custom(op)
        elif op.name in ("list_new", "dict_new"):
            if op.result in self.activity:
                mirror = self.value(op.name, type=self._tangent_type(op.result))
                self.mark(self.block.ops[-1])
                self._pair(op.result, mirror)
        elif op.operands and is_container(op.operands[0]) and op.operands[0] in self.tangents:
            self._mirror(op)
        elif writes_elements(op) and op.operands[0] in self.activity:
            self._apply_rule(op)
        elif len(op.results) == 1 and self._has_tangent(op.result):
            self._linearize_value(op)
        for result in op.results:
            if is_array(result) and result in self.activity and result not in self.tangents:
                self._pair(result, self.tangent_or_zero(result).value)

    def _apply_rule(self, op: Op) -> Term | None:
        if call := external_call(op):
            return self._apply_call_rule(call, op.result)
        if isinstance(rule := OPS[op.name].derivative, NoRule):
            raise NotImplementedError
        tangent: Term | None = rule(self, op)
        return tangent

    def _apply_call_rule(self, call: ExternalCall, result: Value) -> Term | None:
        rule = look_up(call.function).derivative
        if not (rule and rule.of_all) and any(value in self.activity for value in call.others):
            raise NotImplementedError
        tangent, y = self.tangent_or_zero(call.array), self.wrap(result)
        if isinstance(call.function, LinearMap):
            return self.apply_linear(call.function, tangent, y, *call.others[: call.function.given])
        if found := sparse_use(call.op):
            held = call.again(self, Held)
            return self.apply_linear(found[0].as_map(y.dtype, tangent.dtype), tangent, y, held)
        assert rule
        change: Term | None = rule.body(self, call, tangent, y)
        return change

    def _linearize_value(self, op: Op) -> None:
        call = external_call(op)
        sources = (call.array, *call.others) if call else op.operands
        if op in self.region.followed:
            return
        if op.name == "unbox" and is_array(op.result) and is_from_heap(op.result):
            raise NotImplementedError
        if is_step(op) or not any(v in self.tangents or self._is_lost(v) for v in sources):
            return
        known = {self.tangents.get(value) for value in sources}
        if tangent := self._apply_rule(op):
            tangent = self.curvature.corrected(op, tangent)
            if not is_view(op):
                # A new array's tangent must be new too, if either is ever written.
                is_written = self.activity.classes.is_written
                is_reused = tangent.value in known or is_view(tangent.value.op)
                copy = is_reused and any(map(is_written, (op.result, *sources)))
                tangent = self.conform(tangent, op.result, copy=copy)
            if tangent.value in self.linear:
                self._pair(op.result, tangent.value)

    def _is_lost(self, value: Value) -> bool:
        return value.type == OBJECT and value in self.activity

    def _seed(self, op: Op) -> None:
        given = self._given[op.result]
        if given is None:
            tangent = self.value("watch", op.result, op.operands[1])
            tangent.type = packed(tangent.type)
            self.mark(self.block.ops[-1])
        else:
            # This op is never folded, so even a constant tangent becomes a value of its own.
            tangent = self.value("watch", given, op.operands[1])
            self.linear.add(tangent)
            copy = self.activity.classes.is_written(op.result)
            tangent = self.conform(self.wrap(tangent), op.result, copy=copy).value
        self._pair(op.result, tangent)

    def _call(self, op: Op, derivative: CallDerivative) -> None:
        """The call becomes one of its derivative's forward run, which has further results."""
        self.block.ops.pop()
        inputs = [op.operands[n] for n in derivative.inputs]
        outputs, given = [op.results[n] for n in derivative.outputs], []
        for value, n in zip(inputs, derivative.inputs, strict=True):
            tangent, like = self.tangent_or_zero(value), derivative.forward.graph.inputs[n]
            given.append((tangent if self.symbolic else self.conform(tangent, like)).value)
        further = tuple(Value(type, op) for type in derivative.forward.results[len(op.results) :])
        op.attrs["callee"], op.results = derivative.forward, op.results + further
        self.block.ops.append(op)
        if self.symbolic:
            residuals = [(op.operands + op.results)[n] for n in derivative.residuals]
            # Even if all the tangents are zero, the results' are values to be transposed.
            tangents = self.emit(
                "invoke_linear",
                *given,
                *residuals,
                backward=derivative.backward,
                count=len(given),
                types=tuple(packed(value.type) for value in outputs),
            )
            self.mark(self.block.ops[-1])
        else:
            op.operands, tangents = op.operands + tuple(given), further
        for pair in zip(outputs, tangents, strict=True):
            self._pair(*pair)

    def _custom(self, op: Op) -> None:
        results, given, kept = custom_parts(op)
        if not any(map(self._has_tangent, op.results)):
            return
        arguments = [self.tangents.get(value, value) for value in given]
        if self.linear.isdisjoint(arguments):
            return
        if not self.symbolic:
            raise refusal(op, "a function with a custom_vjp has no forward-mode derivative")
        copies = dict(zip(results, op.results, strict=True))
        # The result may be written before the backward run, and a residual is not.
        kept = [self.wrap(copies[v]).copy().value if v in copies else v for v in kept]
        tangents = self.emit("custom", *op.operands[:2], *results, *arguments, *kept, **op.attrs)
        for result, tangent in zip(op.results, tangents, strict=True):
            self._pair(result, tangent)

    def _mirror(self, op: Op) -> None:
        container, *rest = op.operands
        mirror, fields, item = self.tangents[container], self._fields(container), item_of(op)
        if Place.ORDER in OPS[op.name].writes:
            raise NotImplementedError
        if stores_record(op):
            tangents = [self.tangent_or_zero(item[n]) for n in fields]
            self.do(op.name, mirror, *rest[: len(rest) - len(item)], *tangents)
        elif loads_record(op):
            results = self.emit(op.name, mirror, *rest)
            for n, tangent in zip(fields, results[len(results) - len(fields) :], strict=True):
                self._pair(item[n], tangent)
        elif op.name == "list_stack" and 0 in fields and op.result in self.activity:
            self._pair(
                op.result, self.value(op.name, mirror, *rest, exit=self.failure(), **op.attrs)
            )


def _is_tangent_type(value: Value) -> bool:
    return is_inexact(value.type) or is_container(value) or value.type == OBJECT


def _subject(op: Op) -> str:
    if call := external_call(op):
        return f"this form of {call.function.__name__}"
    if op.name == "unbox":
        return "a value that is read from a Python object"
    kind = op.attrs.get("kind")
    return f"{describe(op)} with {kind}" if kind else describe(op)
