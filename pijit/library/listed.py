"""Decides which calls native code may make through the C API without a graph break."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

from pijit.ir.graph import Const, Value
from pijit.ir.types import List, Object
from pijit.library.catalogue import (
    NUMBER_CLASSES,
    SCALAR_CLASSES,
    Known,
    bit_generator_classes,
    is_distribution,
    look_up,
    names,
    random_classes,
)
from pijit.library.dummies import leaves, private_stream
from pijit.library.patterns import GivesObjects, learn, of_reshape, pattern_of
from pijit.library.pristine import np
from pijit.library.registry import has_rule
from pijit.library.values import Boxed, Items, Listed, Number, Pattern, Tensor
from pijit.library.versions import is_tested

__all__ = ["foldable", "is_listed", "listed", "pattern_of"]

_FLAGS = type(np.empty(0).flags)
_INDEX_TRICKS = (np.mgrid, np.ogrid, np.r_, np.c_, np.s_, np.index_exp)
_PLAIN_CLASSES = {
    *SCALAR_CLASSES,
    *NUMBER_CLASSES,
    *(str, bytes, range, types.NoneType, types.EllipsisType, np.finfo, np.iinfo, _FLAGS),
}
_DTYPE_SPELLINGS = {*NUMBER_CLASSES, str, bytes}
# Attributes that lead to objects of any class, or to raw memory.
_OPEN_ATTRIBUTES = names("base data ctypes metadata")
_DATA_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)

_OUTPUTS = names("out output")
_TYPE_QUERIES = names(
    """dtype finfo iinfo result_type promote_types can_cast issubdtype isdtype min_scalar_type
    broadcast_shapes isscalar ndim shape size iscomplexobj isrealobj"""
)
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


def is_listed(function: Any) -> bool:
    """Whether calls to this function are listed, given operands that run no Python code."""
    return look_up(function) is not None


def foldable(function: Any) -> bool:
    """Whether a call on immutable constants may be made once, at capture."""
    known = look_up(function)
    if known is None:
        return False
    is_query = known.owner in ("numpy", "class") and known.name in _TYPE_QUERIES
    return is_query or known.owner in ("math", "cmath")


def listed(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Listed | None:
    """What a call gives and whether it writes, or None if it must be treated as opaque Python."""
    known = look_up(function)
    if known is None or not _is_about_numbers(known, args):
        return None
    operands = list(leaves([*args, *kwargs.values()]))
    indexes_flat = known.name in ("getitem", "setitem") and _class_of(args[0]) is np.flatiter
    if not all(map(_is_inert, operands[indexes_flat:])):
        return None
    if not is_tested() and known.owner.startswith(("numpy", "ndarray")) and not has_rule(function):
        # It may be new, and have effects, so it is neither tried on dummies nor called twice.
        return Listed(Pattern(), writes=True)
    # Nothing guards the items of a list on the heap, so such a call is ordered like a write.
    unguarded = any(isinstance(v, Boxed) and v.cls in (list, tuple) for v in operands)
    writes = known.writes or unguarded or _writes_argument(function, known, args, kwargs)
    if known.is_impure or known.name in _TYPED_BY_DATA or known.owner == "numpy.lib.scimath":
        return Listed(Pattern(), writes)
    if known.name == "reshape" and not kwargs and (pattern := of_reshape(args)):
        return Listed(pattern)
    if known.name == "default_rng":
        return Listed(Pattern(np.random.Generator))
    if known.owner == "stream":
        return Listed(Pattern(function))
    if known.owner == "numpy.random":
        function = getattr(np.random.RandomState(0), known.name, np.random.RandomState(0).random)
    if type(stream := getattr(function, "__self__", None)) in random_classes():
        function = getattr(private_stream(type(stream)), known.name)
    sized_by_data = _is_sized_by_data(known, args, kwargs)
    try:
        return Listed(learn(function, args, kwargs, sized_by_data=sized_by_data), writes)
    except GivesObjects:
        return None


def _class_of(operand: Any) -> type | None:
    if isinstance(operand, Boxed):
        return operand.cls
    if isinstance(operand, Number):
        return operand.value.dtype.type  # type: ignore[no-any-return]
    return {Tensor: np.ndarray, Items: list}.get(type(operand), type(operand))


def _is_inert(operand: Any) -> bool:
    """Whether NumPy can use this operand without running the user's code."""
    if isinstance(operand, Tensor | Number):
        return True
    if isinstance(operand, Items):
        held = operand.value.type
        return isinstance(held, List) and Object() not in held.item.fields
    cls = _class_of(operand)
    example = operand.example if isinstance(operand, Boxed) else operand
    if cls is None or type(cls) not in (type, type(np.dtype)):
        return False
    if cls in _PLAIN_CLASSES or issubclass(cls, np.dtype) or is_distribution(cls):
        return True
    if cls in random_classes() or cls in bit_generator_classes():
        return True
    if cls is np.ndarray:
        return _is_listed_result(operand.value) if example is None else not example.dtype.hasobject
    if cls in (list, tuple):
        return example is not None and all(map(_is_inert_item, example))
    if cls is type and not isinstance(operand, Boxed):
        is_numpys = issubclass(operand, np.generic) and operand.__module__ == "numpy"
        is_numpys &= operand is not np.object_
        return is_numpys or operand in _DTYPE_SPELLINGS
    if cls is np.ufunc:
        return is_listed(operand)
    return any(example is known for known in (*_INDEX_TRICKS, vars(np)["_NoValue"]))


def _is_listed_result(value: Value) -> bool:
    """Whether a listed call gave this object. A call that makes an object array is not listed."""
    op = value.op
    if op is not None and op.name == "object_item":
        return _is_listed_result(op.operands[0])
    if op is None or op.name != "call_pure":
        return False
    # The function comes first, or second if a frame that names the user's line calls it.
    return any(isinstance(callee, Const) and is_listed(callee.value) for callee in op.operands[:2])


def _is_inert_item(item: Any) -> bool:
    """Items of a sequence on the heap are followed two levels down, since it may hold itself."""
    row = item if type(item) in (list, tuple) else (item,)
    return all(type(cell) not in (list, tuple) and _is_inert(cell) for cell in row)


def _is_about_numbers(known: Known, args: Sequence[Any]) -> bool:
    """Rules out the uses of general functions on containers, whose items capture keeps track of."""
    classes = [_class_of(operand) for operand in args]
    if known.owner == "random":
        return known.name != "shuffle" or list not in classes
    if known.owner not in ("operator", "builtins"):
        return True
    if not args:
        return False
    if known.name == "getattr":
        return len(args) == 2 and _is_data_attribute(classes[0], args[1])
    if known.writes or known.name == "getitem":
        return classes[0] not in (list, tuple)
    if known.name in ("all", "any", "max", "min", "sorted", "sum"):
        rows = (operand for operand in args if type(operand) in (list, tuple))
        return all(_class_of(item) is not list for row in rows for item in row)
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
    function: Any, known: Known, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> bool:
    def holds_array(operand: Any) -> bool:
        return any(_class_of(leaf) is np.ndarray for leaf in leaves(operand))

    if known.owner in ("operator", "builtins", "math", "cmath", "class"):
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
        if (known.name, name) == ("nan_to_num", "copy") and operand is not True:
            return True
    return False


def _is_sized_by_data(known: Known, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if known.name.startswith("histogram"):
        return any(type(operand) is str for operand in (*args, *kwargs.values()))
    if known.name in ("getitem", "delete", "repeat", "split", "array_split"):
        kinds = "b" if known.name == "getitem" else "biu"
        selectors = leaves([*args[1:], *kwargs.values()])
        return any(isinstance(v, Tensor) and v.value.dtype.kind in kinds for v in selectors)
    return known.name in _SIZED_BY_DATA or (known.name == "where" and len(args) == 1)
