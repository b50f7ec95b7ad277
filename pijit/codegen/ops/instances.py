"""Rules for instances, which stay real objects and are read and written in place.

Each op has a *site*: a few words of the module's own data, in which `runtime/c/instances.c` notes
the version of the class that the op last met, and where that class's instances keep the attribute.
In a loop, a read is then inline, and so is the write of a number over one that nothing else holds:

    if owner.class.version == site.version and owner has its values in place:
        value = owner.values[site.offset]
        if value is not NULL: go on
    value = pijit_attribute(site, owner)          any other case, which also fills the site

A method is found likewise, if no instance of its class has had an attribute of that name.
A class gets a new version whenever it changes, so a site needs no guard and no invalidation, and
the code holds no offset that could differ in the process that loads it from the disk.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pijit import abi
from pijit.abi import Store
from pijit.codegen.emitter import Emitter
from pijit.codegen.function import Llvm, i64
from pijit.codegen.llvm import I32, I64, PTR
from pijit.codegen.llvm.module import Block
from pijit.codegen.ops.constructors import count_birth, make
from pijit.codegen.ops.objects import class_of, field_of, found
from pijit.codegen.rules import Gives, always, rule
from pijit.ir.graph import Const, Op, Value
from pijit.ir.types import FLOAT

_EXPECTS = {None: 0, "slot": Store.EXPECTS_SLOT, "class": Store.EXPECTS_CLASS}


def _is_named(op: Op) -> bool:
    return isinstance(op.operands[1], Const)


def _sites(emitter: Emitter, names: Sequence[str], hows: Sequence[int]) -> Llvm:
    function, content = emitter.function, []
    for name, how in zip(names, hows, strict=True):
        content += [-1, function.position_of(name), int(how), *[0] * (abi.SITE_WORDS - 3)]
    return function.module.variable(content)


def _site(emitter: Emitter, op: Op, how: int = 0) -> Llvm:
    name = op.operands[1]
    assert isinstance(name, Const)
    return _sites(emitter, [name.value], [how | _EXPECTS[op.attrs.get("home")]])


def _held(emitter: Emitter, op: Op, site: Llvm, owner: Llvm, otherwise: Block) -> Llvm:
    """The object that the site leads to. If there is none, control goes to the other block."""
    function, builder = emitter.function, emitter.builder
    version = field_of(emitter, I32, class_of(emitter, owner), abi.TYPE_VERSION, "version")
    known = field_of(emitter, I64, site, 0, "site")
    function.leave_if(builder.icmp_unsigned("!=", builder.zext(version, I64), known), otherwise)
    base, home = owner, op.attrs.get("home")
    if home != "slot":
        word = field_of(emitter, I64, owner, abi.INSTANCE_VALUES, "values")
        mark = builder.and_(word, i64(abi.HAS_VALUES))
        function.leave_if(builder.icmp_unsigned("==", mark, i64(0)), otherwise)
        base = owner if abi.VALUES_ARE_INLINE else builder.inttoptr(word, PTR)
    if home == "class":
        count = field_of(emitter, PTR, site, abi.SITE_KEY_COUNT, "site")
        now = field_of(emitter, I64, count, 0, "keys")
        before = field_of(emitter, I64, site, abi.SITE_KNOWN_COUNT, "site")
        function.leave_if(builder.icmp_unsigned("!=", now, before), otherwise)
        return field_of(emitter, PTR, site, abi.SITE_MEMBER, "site")
    place = builder.gep(base, field_of(emitter, I64, site, abi.SITE_OFFSET, "site"))
    value = function.load(PTR, place, "object.attribute")
    function.leave_if(function.is_null(value), otherwise)
    return value


@rule("object_attribute", gives=Gives.LENT, accepts=_is_named, has_fast_path=always)
def _attribute(emitter: Emitter, op: Op, owner: Llvm, _name: Llvm) -> Llvm:
    function, builder, site = emitter.function, emitter.builder, _site(emitter, op)

    def look_up() -> Llvm:
        value = function.invoke("pijit_attribute", PTR, function.call, site, owner, region="object")
        return found(emitter, op, value)

    if op not in emitter.inlined:
        return look_up()
    otherwise, after = function.block(), function.block()
    builder.jump(after, _held(emitter, op, site, owner, otherwise))
    builder.block = otherwise
    return builder.enter(after, look_up())[0]


def _kind_of(value: Value, letter: str) -> int:
    """How C is to read an operand's word, from its letter in the op's `form`."""
    if letter == "o":
        return 0
    kind = Store.IS_REAL if value.dtype.kind == "f" else Store.IS_INTEGER
    return kind | Store.IS_NUMPY if letter == "n" else kind


def _how(op: Op) -> int:
    is_instance = op.name == "object_set_instance"
    how = 0 if is_instance else _kind_of(op.operands[-1], op.attrs.get("form", "o"))
    how |= Store.MAY_EXIT if op.exit else 0
    return int(how | (Store.OWNS_INPUTS if op.attrs.get("owns_inputs") else 0))


def _call_store(emitter: Emitter, op: Op, name: str, *arguments: Any) -> None:
    """The last argument is the value, which C takes as a word."""
    function, builder, (*leading, value) = emitter.function, emitter.builder, arguments
    word = builder.ptrtoint(value, I64) if value.type is PTR else builder.bitcast(value, I64)
    given = function.call, *leading, word, *emitter.held_slots(op)
    function.fail_if(builder.is_nonzero(function.invoke(name, I32, *given)), op.exit)


def _may_reuse(op: Op) -> bool:
    """Python's own integers are left to C, as their layout is not that of a word."""
    return op.operands[-1].type == FLOAT or op.attrs.get("form") == "n"


def _reuse(emitter: Emitter, op: Op, old: Llvm, value: Llvm, otherwise: Block) -> None:
    """Write the number into the old object, if it is of the same class and has no other holder."""
    function, builder = emitter.function, emitter.builder
    cls = float if op.attrs["form"] == "p" else op.operands[-1].dtype.type
    is_shared = builder.icmp_unsigned("!=", function.load(I32, old, "count"), I32(1))
    is_other = builder.icmp_unsigned("!=", class_of(emitter, old), function.object(cls))
    function.leave_if(builder.or_(is_shared, is_other), otherwise)
    function.store(value, function.offset(old, abi.OBJECT_PAYLOAD), "object.value")


@rule("object_set_attribute", accepts=_is_named, has_fast_path=_may_reuse)
def _set_attribute(emitter: Emitter, op: Op, owner: Llvm, _name: Llvm, value: Llvm) -> None:
    function, site = emitter.function, _site(emitter, op, _how(op))
    if op not in emitter.inlined:
        return _call_store(emitter, op, "pijit_set_attribute", site, owner, value)
    otherwise, after = function.block(), function.block()
    _reuse(emitter, op, _held(emitter, op, site, owner, otherwise), value, otherwise)
    with emitter.builder.inside(otherwise, then=after):
        _call_store(emitter, op, "pijit_set_attribute", site, owner, value)
    emitter.builder.enter(after)


@rule("object_set_item", has_fast_path=_may_reuse)
def _set_item(emitter: Emitter, op: Op, values: Llvm, position: Llvm, value: Llvm) -> None:
    function = emitter.function
    items = field_of(emitter, PTR, values, abi.LIST_ITEMS, "items")
    place = function.offset(items, function.multiply(position, abi.WORD))
    if op not in emitter.inlined:
        return _call_store(emitter, op, "pijit_replace", place, _how(op), value)
    otherwise, after = function.block(), function.block()
    _reuse(emitter, op, function.load(PTR, place, "object.item"), value, otherwise)
    with emitter.builder.inside(otherwise, then=after):
        _call_store(emitter, op, "pijit_replace", place, _how(op), value)
    emitter.builder.enter(after)


@rule("object_put")
def _put(emitter: Emitter, op: Op, table: Llvm, key: Llvm, value: Llvm) -> None:
    _call_store(emitter, op, "pijit_set_entry", table, key, _how(op), value)


def _describe(emitter: Emitter, op: Op, values: Sequence[Llvm]) -> tuple[Any, ...]:
    """A new instance for C: its class, a site for each attribute, their count and their words."""
    layout, *parts = op.operands[-len(values) - 1 :]
    assert isinstance(layout, Const)
    (cls, names), form = layout.value, op.attrs.get("form", "o" * len(parts))
    sites = _sites(emitter, names, list(map(_kind_of, parts, form)))
    return emitter.function.object(cls), sites, len(parts), emitter.stage(values)


@rule("make_instance", accepts=lambda op: isinstance(op.operands[0], Const))
def _make_instance(emitter: Emitter, op: Op, _layout: Llvm, *values: Llvm) -> Llvm:
    return make(emitter, "pijit_make_instance", *_describe(emitter, op, values))


@rule("object_set_instance")
def _set_instance(emitter: Emitter, op: Op, owner: Llvm, *operands: Llvm) -> None:
    function, site = emitter.function, _site(emitter, op, _how(op))
    given = site, owner, *_describe(emitter, op, operands[2:]), *emitter.held_slots(op)
    count_birth(emitter)
    status = function.invoke("pijit_set_instance", I32, function.call, *given)
    function.fail_if(emitter.builder.is_nonzero(status), op.exit)
