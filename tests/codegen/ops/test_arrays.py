"""Views, new arrays and boxing."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from pijit.ir.types import DTYPES


@pytest.mark.parametrize("name", DTYPES)
def test_scalars_of_every_dtype_pass_through_memory_and_boxes(native, name):
    run = native(f"""
        b0(%a: {name}[?], %x: {name}):
          %first = load %a, 0
          store %a, %x, 1
          %plain = box %first {{python=True}}
          %boxed = box %x
          %back = unbox %boxed {{type=type {name}}} else TYPE s0()
          return %first, %plain, %back, %a
    """)
    items = np.array([-3, 0, 1]).astype(name)
    run.agrees(items, items[0])


def test_views_have_numpy_s_strides_and_base(native):
    text = """
        b0(%a: complex128[?, 4], %start: int64, %step: int64):
          %rows = slice %a, %start, 2, %step {axis=0}
          %column = index %rows, 3 {axis=1}
          %turned = transpose %rows {axes=(1, 0)}
          %wide = broadcast %column, 2, 5 {axes=(0)}
          %n = size %a {axis=0}
          %shaped = reshape %a, 2, %n, 2
          %part = component %turned {part='imag'}
          %diagonal = diagonal %a, 3
          %point = index %column, 1 {axis=0}
          return %rows, %column, %turned, %wide, %shaped, %part, %diagonal, %point
    """
    run = native(text)
    array = (np.arange(20) * (1 + 2j)).reshape(5, 4).copy()
    run.agrees(array, 0, 2)
    run.agrees(array, 4, -3)
    array.flags.writeable = False
    run = native(text.replace("[?, 4]", "[?, 4; readonly]"))
    assert all(view.base is array and not view.flags.writeable for view in run(array, 1, 1))


def test_a_view_made_read_only_stays_so(native):
    run = native("""
        b0(%a: float64[3], %freeze: bool):
          %frozen = read_only %a
          branch %freeze, b1(%frozen), b1(%a)
        b1(%b: float64[3; readonly]):
          %part = slice %b, 0, 2, 2 {axis=0}
          %step = stride %part {axis=0}
          return %b, %part, %step
    """)
    for freeze in (False, True):
        whole, part, step = run(np.zeros(3), freeze)
        assert whole.flags.writeable == part.flags.writeable != freeze and step == 16


NEW = """
    b0(%n: int64):
      %a = empty %n, 3 {dtype=float64, order=(1, 0)}
      %row = index %a, 0 {axis=0}
      %boxed = box %a
      return %a, %row, %boxed
"""


@pytest.mark.parametrize("rows", [1, 100, 100_000])
def test_a_new_array_owns_its_memory(native, rows):
    array, row, boxed = native(NEW)(rows)
    assert array is boxed is row.base
    assert array.base is None and array.flags.owndata and array.flags.f_contiguous
    del row, boxed
    array[...] = 7
    array.resize((2 * rows, 3), refcheck=False)
    assert array.sum() == 21 * rows
    reference = weakref.ref(array)
    del array
    assert reference() is None


def test_tracemalloc_sees_a_big_result(native):
    run = native(NEW)
    tracemalloc.start()
    try:
        result = run(100_000)
        assert tracemalloc.get_traced_memory()[0] >= result[0].nbytes
        del result
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("rows", "error"), [(1 << 55, MemoryError), (1 << 62, ValueError)])
def test_an_impossible_array_raises_as_in_numpy(native, rows, error):
    with pytest.raises(error):
        np.empty((rows, 3))
    with pytest.raises(error):
        native(NEW)(rows)


@pytest.mark.parametrize("size", ["3", "%n"])
def test_zeros_are_cleared_on_every_iteration(native, size):
    run = native(f"""
        b0(%n: int64):
          jump b1(0)
        b1(%i: int64):
          %a = full 0, {size}
          %old = load %a, 2
          store %a, 7, 2
          %next = add %i, 1
          %more = less %next, 3
          branch %more, b1(%next), b2()
        b2():
          return %old, %a
    """)
    for count in (3, 1 << 20):
        old, array = run(count)
        assert old == 0 and array.sum() == 7


def test_bounds(native):
    run = native("""
        b0(%a: float64[?], %i: int64):
          %n = size %a {axis=0}
          %j = bound %i, %n else BOUNDS s0(%a, %i, 2.5, <None>, %a)
          %k = bound %i, %n {wraps=False} else DOMAIN s0
          %x = load %a, %j
          return %x, %k
    """)
    for index in (-(2**63), -4, -3, -1, 0, 2, 3, 2**63 - 1):
        run.agrees(np.arange(3.0), index)


def test_unbox_checks_the_layout(native):
    run = native("""
        b0(%o: object):
          %a = unbox %o {type=type float64[?, 3; dense=1]} else TYPE s0(%o)
          %x = load %a, 1, 2
          return %x
    """)
    grid = np.arange(24.0).reshape(4, 6)
    frozen = grid[:, :3]
    frozen.flags.writeable = False
    candidates = grid, grid[:, :3], grid[::-1, 3:], grid[:, ::2], grid[:3].T, frozen, 1.0
    others = grid[:, :3].astype(">f8"), grid[:, :3].astype(int), np.ma.array(grid[:, :3])
    passes = [isinstance(run(value), tuple) for value in candidates + others]
    assert passes == [False, True, True] + [False] * 7


def test_an_op_without_a_rule_runs_in_the_evaluator(native):
    run = native("""
        b0(%a: float32[?, 2]):
          %b = divide %a, %a {errors='warn'}
          %total = reduce %a {kind='add', axes=(0, 1)}
          %inverse = linalg %a {name='inv'} else DOMAIN s0(%b)
          assign %a, %total
          return %b, %inverse
    """)
    run.agrees(np.float32([[1, 2], [0, 4]]))
    run.agrees(np.float32([[1, 2], [2, 4]]))
