"""The builtins that make iterators, and those that consume them."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
import sys
import types
from typing import Any

import numpy as np

from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import Opcode
from pijit.capture.calls.dispatch import intrinsic
from pijit.capture.calls.inlining import Result, invoke_prelude
from pijit.capture.calls.python_calls import call_python
from pijit.capture.containers.iterators import (
    INDEPENDENT,
    advance,
    is_generator,
    is_iterable,
    is_iterator,
    is_virtual,
    iterate,
    new,
)
from pijit.capture.containers.sequences import is_real, is_sequence, length
from pijit.capture.generators import closing
from pijit.capture.generators.advancing import sending
from pijit.capture.prelude import generators, protocols, reductions
from pijit.capture.state import Frame, is_open, is_watched
from pijit.capture.tracer import Deoptimise, Tracer
from pijit.capture.values.escape import box
from pijit.capture.values.facts import UNKNOWN
from pijit.capture.values.nodes import (
    FALSE,
    NONE,
    ONE,
    ZERO,
    ArrayNode,
    Compound,
    Constant,
    ValueNode,
    as_number,
    number_node,
    parts_of,
    reachable,
    tuple_node,
)
from pijit.deopt.kinds import (
    BACKWARD,
    ENUMERATE,
    EXHAUSTED,
    INDICES,
    RANGE,
    STACKED,
    TUPLE,
    ZIP,
    Spent,
    Stacked,
    Suspended,
)
from pijit.errors import Reason
from pijit.ir.builder import constant
from pijit.library.protocol import Unsupported, WillRaise
from pijit.runtime.prange import prange

_NOTHING, _FOREVER = Constant(reductions.NOTHING), Constant(sys.maxsize)
_UNCHANGING = (range, tuple, str)


def iterable(t: Tracer, node: ValueNode) -> ValueNode:
    if not is_iterable(t, node):
        raise Unsupported
    return node


def _tracked_iterator(t: Tracer, node: ValueNode) -> ValueNode:
    iterator = iterate(t, node)
    if not is_virtual(t, iterator):
        raise Unsupported
    return iterator


@intrinsic(protocols.in_cpython)
def _in_cpython(t: Tracer, function: ValueNode, *args: ValueNode) -> Result:
    return call_python(t, function, args)


@intrinsic(range)
def _range(t: Tracer, first: ValueNode, second: Any = None, step: ValueNode = ONE, /) -> Result:
    nodes = (ZERO, first, step) if second is None else (first, second, step)
    bounds = [t.integer(node) for node in nodes]
    t.check(t.value("not_equal", bounds[2], constant(0)), Reason.RAISE)
    return Compound(RANGE, tuple(map(number_node, bounds)))


@intrinsic(prange)
def _prange(t: Tracer, first: ValueNode, second: Any = None, step: ValueNode = ONE, /) -> Result:
    plain = _range(t, first, second, step)
    assert isinstance(plain, Compound)
    return plain if t.is_differentiating else Compound(RANGE, plain.parts, INDEPENDENT)


def _resume(t: Tracer, ref: ValueNode, default: ValueNode, sent: ValueNode = NONE) -> Result:
    generator = t.state.view(ref)
    assert isinstance(generator, Compound) and isinstance(generator.data, Suspended | Stacked)
    # The prelude's StopIteration would lack the generator's result.
    frame = Frame(decode(generator.data.code.target), {}, {})
    if default is _NOTHING and not frame.returns_only_none():
        raise Unsupported
    if sent is not NONE:
        if generator.kind is STACKED:
            raise Unsupported
        t.state.update(ref, sending(t, ref, sent))
    return invoke_prelude(t, reductions.next_, ref, default)


@intrinsic(types.GeneratorType.send)
def _send(t: Tracer, generator: ValueNode, value: ValueNode, /) -> Result:
    if not is_generator(t, generator) or generator in reachable([value], t.state.heap):
        raise Unsupported
    return _resume(t, generator, _NOTHING, value)


@intrinsic(types.GeneratorType.close)
def _close(t: Tracer, generator: ValueNode, /) -> Result:
    contents = t.state.view(generator)
    if is_open(contents) and t.can_exit:
        raise Deoptimise(Reason.LIFETIME, closing.DETAIL)
    if is_watched(contents) or not is_virtual(t, generator):
        raise Unsupported
    t.state.update(generator, Compound(EXHAUSTED, (), Spent.GENERATOR))
    return NONE


@intrinsic(next)
def _next(t: Tracer, iterator: ValueNode, default: ValueNode = _NOTHING, /) -> Result:
    if is_generator(t, iterator):
        return _resume(t, iterator, default)
    if not is_iterator(t, iterator):
        raise Unsupported
    if (item := advance(t, iterator)) is None and default is _NOTHING:
        raise WillRaise
    return item or default


@intrinsic(next, on=[itertools.count])
def _next_number(t: Tracer, counter: ValueNode, /) -> Result:
    """Of a real counter, such as one that breaks the ties in a heap."""
    if not is_real(t, counter, itertools.count) or t.has_failed(Reason.DOMAIN):
        raise Unsupported
    return number_node(t.value("counter_next", box(t, counter), exit=t.exit(Reason.DOMAIN)))


@intrinsic(reversed)
def _reversed(t: Tracer, sequence: ValueNode, /) -> Result:
    if not is_sequence(t, sequence) or t.state.class_of(sequence) is collections.deque:
        raise Unsupported
    last = t.offset(length(t, sequence), -1)
    if isinstance(sequence, Compound) and sequence.kind is RANGE:
        start, _, step = map(t.integer, sequence.parts)
        exact: dict[str, Any] = {"errors": "exit", "exit": t.exit(Reason.OVERFLOW)}
        first = t.value("add", start, t.value("multiply", last, step, **exact), **exact)
        stop, back = t.value("subtract", start, step, **exact), t.value("negative", step, **exact)
        return iterate(t, Compound(RANGE, tuple(map(number_node, (first, stop, back)))))
    return new(t, Compound(BACKWARD, (sequence, number_node(last))))


@intrinsic(enumerate)
def _enumerate(t: Tracer, iterable: ValueNode, start: ValueNode = ZERO) -> Result:
    count = t.integer(start)
    t.check(t.value("less", count, constant(2**62)), Reason.OVERFLOW)
    inner = _tracked_iterator(t, iterable)
    if is_generator(t, inner):
        return invoke_prelude(t, generators.enumerate_, inner, number_node(count))
    return new(t, Compound(ENUMERATE, (inner, number_node(count))))


@intrinsic(zip)
def _zip(t: Tracer, *iterables: ValueNode, strict: ValueNode = FALSE) -> Result:
    is_strict = strict.info.value
    inner = tuple(_tracked_iterator(t, node) for node in iterables)
    if type(is_strict) is bool and inner and all(is_iterator(t, node) for node in inner):
        return new(t, Compound(ZIP, inner, is_strict))
    if is_strict is not False or len(inner) not in generators.ZIPS:
        raise Unsupported
    return invoke_prelude(t, generators.ZIPS[len(inner)], *inner)


@intrinsic(map)
def _map(t: Tracer, function: ValueNode, first: ValueNode, /, *others: ValueNode) -> Result:
    if not others:
        return invoke_prelude(t, generators.map_, function, _tracked_iterator(t, first))
    zipped = _zip(t, first, *others)
    assert isinstance(zipped, ValueNode)
    return invoke_prelude(t, generators.starmap, function, zipped)


@intrinsic(filter)
def _filter(t: Tracer, function: ValueNode, items: ValueNode, /) -> Result:
    return invoke_prelude(t, generators.filter_, function, _tracked_iterator(t, items))


def _over_fixed(t: Tracer, body: Any, *sequences: ValueNode) -> Result:
    """For an iterator that copies its arguments first."""
    if body and all(t.state.class_of(node) in _UNCHANGING for node in sequences):
        return invoke_prelude(t, body, *sequences)
    # Only a generator that this very call makes could become the real iterator, were it to escape.
    is_looped_over = t.frame.decoded.instructions[t.frame.index + 1].opcode is Opcode.GET_ITER
    if not (body and is_looped_over and all(is_sequence(t, node) for node in sequences)):
        raise Unsupported
    return invoke_prelude(t, generators.over_copies, Constant(body), *sequences)


@intrinsic(itertools.product)
def _product(t: Tracer, *sequences: ValueNode, repeat: ValueNode = ONE) -> Result:
    count = repeat.info.value
    factors = sequences * count if type(count) is int and count < 4 else ()
    return _over_fixed(t, generators.PRODUCTS.get(len(factors)), *factors)


@intrinsic(np.ndindex)
def _ndindex(t: Tracer, *sizes: ValueNode) -> Result:
    shape = parts_of(sizes[0], TUPLE) if len(sizes) == 1 else None
    bounds = [t.integer(size) for size in shape or sizes]
    for bound in bounds:
        t.check(t.value("greater_equal", bound, constant(0)), Reason.RAISE)
    if len(bounds) == 1:
        return new(t, Compound(INDICES, (ZERO, number_node(bounds[0]))))
    ranges = [Compound(RANGE, (ZERO, number_node(bound), ONE)) for bound in bounds]
    return _product(t, *ranges)


@intrinsic(np.ndenumerate)
def _ndenumerate(t: Tracer, array: ValueNode, /) -> Result:
    if not isinstance(array, ArrayNode):
        raise Unsupported
    indices = _ndindex(t, *map(number_node, t.builder.sizes(array.value)))
    assert isinstance(indices, ValueNode)
    return invoke_prelude(t, generators.indexed, indices, array)


@intrinsic(itertools.combinations)
def _combinations(t: Tracer, items: ValueNode, size: ValueNode, /) -> Result:
    t.require(size, int)
    return _over_fixed(t, generators.COMBINATIONS.get(size.info.value), items)


@intrinsic(itertools.islice)
def _islice(t: Tracer, items: ValueNode, first: ValueNode, second: Any = None, /) -> Result:
    nodes = (ZERO, first) if second is None else (first, second)
    bounds = t.integer_or(nodes[0], 0), t.integer_or(nodes[1], sys.maxsize)
    least = t.value("minimum", *map(t.integer, bounds))
    t.check(t.value("greater_equal", least, constant(0)), Reason.RAISE)
    return invoke_prelude(t, generators.islice, _tracked_iterator(t, items), *bounds)


@intrinsic(itertools.repeat)
def _repeat(t: Tracer, item: ValueNode, times: ValueNode = _FOREVER, /) -> Result:
    return invoke_prelude(t, generators.repeat, item, number_node(t.integer(times)))


@intrinsic(itertools.cycle, on=_UNCHANGING)
def _cycle(t: Tracer, items: ValueNode, /) -> Result:
    return invoke_prelude(t, generators.cycle, items)


@intrinsic(itertools.pairwise)
def _pairwise(t: Tracer, items: ValueNode, /) -> Result:
    return invoke_prelude(t, generators.pairwise, _tracked_iterator(t, items))


@intrinsic(itertools.accumulate)
def _accumulate(t: Tracer, items: ValueNode, /) -> Result:
    """Only one that is used up at once, since the real iterator goes on after an error."""
    if t.frame.decoded.instructions[t.frame.index + 1].opcode not in (Opcode.GET_ITER, Opcode.CALL):
        raise Unsupported
    return invoke_prelude(t, generators.accumulate, _tracked_iterator(t, items))


@intrinsic(itertools.chain)
def _chain(t: Tracer, *iterables: ValueNode) -> Result:
    return invoke_prelude(t, generators.chain, *(iterable(t, items) for items in iterables))


@intrinsic(itertools.count)
def _count(t: Tracer, start: ValueNode = ZERO, step: ValueNode = ONE) -> Result:
    t.require(start, int)
    t.require(step, int)
    return invoke_prelude(t, generators.count, start, step)


@intrinsic(sum)
def _sum(t: Tracer, items: ValueNode, /, start: ValueNode = ZERO) -> Result:
    if t.state.class_of(start) in (None, str, bytes, bytearray) and not as_number(start):
        raise Unsupported
    iterator = iterate(t, iterable(t, items))
    if reductions.SUM_COMPENSATES:
        return invoke_prelude(t, reductions.compensated_sum, iterator, start)
    return invoke_prelude(t, reductions.reduce, Constant(operator.add), iterator, start)


@intrinsic(math.prod)
def _prod(t: Tracer, items: ValueNode, /, *, start: ValueNode = ONE) -> Result:
    return invoke_prelude(t, reductions.reduce, Constant(operator.mul), iterable(t, items), start)


@intrinsic(functools.reduce)
def _reduce(t: Tracer, function: ValueNode, items: ValueNode, initial: Any = None, /) -> Result:
    iterator = iterate(t, iterable(t, items))
    if initial is None and not is_iterator(t, iterator):
        raise Unsupported
    if (initial := initial or advance(t, iterator)) is None:
        raise WillRaise
    return invoke_prelude(t, reductions.reduce, function, iterator, initial)


def _over_items(body: Any, t: Tracer, items: ValueNode, /) -> Result:
    return invoke_prelude(t, body, iterable(t, items))


def _extreme(
    builtin: Any, t: Tracer, *args: ValueNode, key: ValueNode = NONE, default: ValueNode = _NOTHING
) -> Result:
    are_numbers = all(as_number(node) or node.info.value is not UNKNOWN for node in args)
    if not args or (len(args) > 1 and (default is not _NOTHING or (key is NONE and are_numbers))):
        raise Unsupported
    items = iterable(t, args[0]) if len(args) == 1 else tuple_node(args)
    if t.state.info(items).len == 0 and default is _NOTHING:
        raise WillRaise
    beats = Constant(operator.lt if builtin is min else operator.gt)
    return invoke_prelude(t, reductions.extreme, Constant(builtin), beats, items, key, default)


intrinsic(iter)(iterate)
intrinsic(any)(functools.partial(_over_items, reductions.any_))
intrinsic(all)(functools.partial(_over_items, reductions.all_))
for _builtin in (min, max):
    intrinsic(_builtin)(functools.partial(_extreme, _builtin))
