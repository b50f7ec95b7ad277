"""Known-pure external calls: which calls native code may make through the C API, with no break.

A call qualifies if its function is in the catalogue and no operand could run the user's code, as
an object array or a subclass could. Then it can change nothing but the arguments that it is given
to write, so guards and virtual objects stay valid across it. The type of its result is only a
guess, made on probe inputs, and native code checks it after each call:

    np.sort(x)        %1 = box %0
                      %2 = call_pure <sort>, %1
                      %3: float64[?] = unbox %2  else TYPE
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

from pijit.ir.graph import Const, Value
from pijit.ir.types import Object
from pijit.library.external.catalogue import (
    NUMBER_CLASSES,
    PLAIN_CLASSES,
    Purity,
    bit_generator_classes,
    is_distribution,
    names,
    purity_of,
    random_classes,
)
from pijit.library.external.probe_inputs import leaves, private_stream
from pijit.library.external.result_types import GivesObjects, learn, of_reshape
from pijit.library.operand_types import Boxed, CallSummary, Items, Number, Tensor, class_of
from pijit.library.registry import Entry
from pijit.library.unpatched_numpy import np
from pijit.library.versions import is_tested
from pijit.profiling.patterns import Pattern

_INDEX_TRICKS = (np.mgrid, np.ogrid, np.r_, np.c_, np.s_, np.index_exp)
_INERT_CLASSES = PLAIN_CLASSES | {np.finfo, np.iinfo, type(np.empty(0).flags)}
_DTYPE_SPELLINGS = {*NUMBER_CLASSES, str, bytes}
# Attributes that lead to objects of any class, or to raw memory.
_OPEN_ATTRIBUTES = names("base data ctypes metadata")
_DATA_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)

_OUTPUTS = names("out output")
_SIZED_BY_DATA = names(
    """nonzero flatnonzero argwhere unique unique_all unique_counts unique_inverse unique_values
    extract compress bincount trim_zeros intersect1d union1d setdiff1d setxor1d lstsq polydiv
    null_space orth find_peaks argrelmax argrelmin"""
)
# The dtype, layout or structure of these results follows the data, so only a real call can tell.
_TYPED_BY_DATA = names(
    """eig eigvals roots poly real_if_close as_strided sqrtm schur
    polyroots chebroots legroots hermroots hermeroots lagroots find_objects"""
)


def summarise(entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallSummary | None:
    """What a call gives and whether it writes, or None if it must be treated as opaque Python."""
    function, purity = entry.function, entry.purity
    if purity is None or not _is_about_numbers(purity, args):
        return None
    operands = list(leaves([*args, *kwargs.values()]))
    indexes_flat = purity.name in ("getitem", "setitem") and class_of(args[0]) is np.flatiter
    if not all(map(_is_inert, operands[1:] if indexes_flat else operands)):
        return None
    if not is_tested() and purity.owner.startswith(("numpy", "ndarray")) and not entry.rule:
        # It may be new, and have effects, so it is neither tried on probe inputs nor called twice.
        return CallSummary(Pattern(), writes=True)
    # Nothing guards the items of a list on the heap, so such a call is ordered like a write.
    unguarded = any(isinstance(v, Boxed) and v.cls in (list, tuple) for v in operands)
    writes = purity.writes or unguarded or _writes_argument(function, purity, args, kwargs)
    if purity.is_impure or purity.name in _TYPED_BY_DATA or purity.owner == "numpy.lib.scimath":
        return CallSummary(Pattern(), writes)
    if purity.name == "reshape" and not kwargs and (pattern := of_reshape(args)):
        return CallSummary(pattern)
    if purity.name == "default_rng":
        return CallSummary(Pattern(np.random.Generator))
    if purity.owner == "stream":
        return CallSummary(Pattern(function))
    if purity.owner == "numpy.random":
        function = getattr(np.random.RandomState(0), purity.name, np.random.RandomState(0).random)
    if type(stream := getattr(function, "__self__", None)) in random_classes():
        function = getattr(private_stream(type(stream)), purity.name)
    sized_by_data = _is_sized_by_data(purity, args, kwargs)
    try:
        return CallSummary(learn(function, args, kwargs, sized_by_data=sized_by_data), writes)
    except GivesObjects:
        return None


def _is_inert(operand: Any) -> bool:
    """Whether NumPy can use this operand without running the user's code."""
    if isinstance(operand, Tensor | Number):
        return True
    if isinstance(operand, Items):
        return Object() not in operand.item.fields
    cls = class_of(operand)
    example = operand.example if isinstance(operand, Boxed) else operand
    if cls is None or type(cls) not in (type, type(np.dtype)):
        return False
    if cls in _INERT_CLASSES or issubclass(cls, np.dtype) or is_distribution(cls):
        return True
    if cls in random_classes() or cls in bit_generator_classes():
        return True
    if cls is np.ndarray:
        if example is None:
            return _is_external_result(operand.value)
        return not example.dtype.hasobject
    if cls in (list, tuple):
        return example is not None and all(map(_is_inert_item, example))
    if cls is type and not isinstance(operand, Boxed):
        is_numpys = issubclass(operand, np.generic) and operand.__module__ == "numpy"
        is_numpys &= operand is not np.object_
        return is_numpys or operand in _DTYPE_SPELLINGS
    if cls is np.ufunc:
        return purity_of(operand) is not None
    return any(example is known for known in (*_INDEX_TRICKS, vars(np)["_NoValue"]))


def _is_external_result(value: Value) -> bool:
    """Whether a known-pure external call gave this object. No such call makes an object array."""
    op = value.op
    if op is not None and op.name == "object_item":
        return _is_external_result(op.operands[0])
    if op is None or op.name != "call_pure":
        return False
    # The function comes first, or second if a frame that names the user's line calls it.
    return any(isinstance(callee, Const) and purity_of(callee.value) for callee in op.operands[:2])


def _is_inert_item(item: Any) -> bool:
    """Items of a sequence on the heap are followed two levels down, since it may hold itself."""
    row = item if type(item) in (list, tuple) else (item,)
    return all(type(cell) not in (list, tuple) and _is_inert(cell) for cell in row)


def _is_about_numbers(purity: Purity, args: Sequence[Any]) -> bool:
    """Rules out the uses of general functions on containers, whose items capture keeps track of."""
    classes = [class_of(operand) for operand in args]
    if purity.name == "shuffle":
        return list not in classes
    if purity.owner not in ("operator", "builtins"):
        return True
    if not args:
        return False
    if purity.name == "getattr":
        owner = args[0].dtype.type if isinstance(args[0], Number) else classes[0]
        return len(args) == 2 and _is_data_attribute(owner, args[1])
    if purity.writes or purity.name == "getitem":
        return classes[0] not in (list, tuple)
    if purity.name in ("all", "any", "max", "min", "sorted", "sum"):
        rows = (operand for operand in args if type(operand) in (list, tuple))
        return all(class_of(item) is not list for row in rows for item in row)
    return np.ndarray in classes or not {list, tuple} & set(classes)


def _is_data_attribute(cls: type | None, name: Any) -> bool:
    if cls is None or type(name) is not str or name in _OPEN_ATTRIBUTES or name.startswith("_"):
        return False
    found = inspect.getattr_static(cls, name, None)
    return cls in (np.finfo, np.iinfo) or isinstance(found, _DATA_DESCRIPTORS)


@functools.lru_cache(maxsize=512)
def _positional_names(function: Any) -> tuple[str, ...] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return tuple(p.name for p in parameters if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _writes_argument(
    function: Any, purity: Purity, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> bool:
    def holds_array(operand: Any) -> bool:
        return any(class_of(leaf) is np.ndarray for leaf in leaves(operand))

    if purity.owner in ("operator", "builtins", "math", "cmath", "class"):
        return False
    if isinstance(function, np.ufunc):
        return holds_array([*args[function.nin :], kwargs.get("out")])
    positional = _positional_names(function)
    if positional is None and holds_array(list(args[1:])):
        return True
    for name, operand in {**dict(zip(positional or (), args, strict=False)), **kwargs}.items():
        if name in _OUTPUTS and holds_array(operand):
            return True
        if name.startswith(("overwrite", "inplace")) and operand is not False:
            return True
        if (purity.name, name) == ("nan_to_num", "copy") and operand is not True:
            return True
    return False


def _is_sized_by_data(purity: Purity, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if purity.name.startswith("histogram"):
        return any(type(operand) is str for operand in (*args, *kwargs.values()))
    if purity.name in ("getitem", "delete", "repeat", "split", "array_split"):
        kinds = "b" if purity.name == "getitem" else "biu"
        selectors = leaves([*args[1:], *kwargs.values()])
        return any(isinstance(v, Tensor) and v.value.dtype.kind in kinds for v in selectors)
    return purity.name in _SIZED_BY_DATA or (purity.name == "where" and len(args) == 1)
