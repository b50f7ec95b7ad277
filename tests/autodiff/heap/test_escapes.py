"""A differentiated value that Python can reach, by any way, never turns into a constant."""

import ctypes
import io
import logging.handlers
import statistics
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.sparse
import scipy.spatial
from numpy.testing import assert_allclose

import pijit

X, ONES = np.arange(1.0, 5), np.ones(4)
LIBRARY = """
    import sys
    import numpy as np
    STATE, COPY = np.zeros(4), np.zeros(4)
    def total(): return STATE.sum()
    def state(): return STATE
    def refresh(): COPY[:] = STATE
    def load(x): STATE[:] = x
    def centre(y): y -= y.mean()
    def double_first(box): box["y"] *= 2
    def look(*values): return None
    def constant(): return 2.0
    def variable(name): return _variable(name, sys._getframe(1))
    def _variable(name, frame): return frame.f_locals.get(name, frame.f_globals.get(name))
    class Column:
        def __init__(self, values): self.values = values
        def __setitem__(self, key, value): self.values[key] = value
        def sum(self): return self.values.sum()
"""


def sparse_entries(w, x):
    w.matrix.data[:] = x
    return (w.matrix @ x).sum()


def sparse_diagonal(w, x):
    w.matrix.setdiag(x)
    return (w.matrix @ ONES).sum()


def buffer_of_a_callback(w, x):
    w.buffer[:] = x
    return scipy.optimize.brentq(w.residual, 0, 9)


def attribute_of_a_callback(w, x):
    w.number = x[0]
    return scipy.optimize.brentq(w.residual, 0, 9)


def list_of_a_generator(w, x):
    w.items[0] = x[0]
    return next(w.generator)


def array_under_an_object(w, x):
    w.buffer[:] = x
    return w.column.sum()


def object_over_an_array(w, x):
    w.column[:] = x
    return w.buffer.sum()


def global_of_a_library(w, x):
    w.library.STATE[:] = x
    return w.library.total()


def array_that_a_library_gives_twice(w, x):
    first, second = w.library.state(), w.library.state()
    second[:] = x
    return first.sum()


def copied_by_a_library(w, x):
    w.library.STATE[:] = x
    w.library.refresh()
    return w.library.COPY.sum()


def written_by_a_library(w, x):
    w.library.load(x)
    return w.library.STATE.sum()


def write_that_changes_nothing(w, x):
    y = x - 2.5
    w.library.centre(y)
    return y[0]


def write_inside_a_container(w, x):
    y = x - X
    w.library.double_first({"y": y})
    return y[0]


def field_of_records(w, x):
    w.records["a"][:] = x
    return w.records["a"].sum()


def memory_behind_a_pointer(w, x):
    w.buffer[:] = x
    return w.pointer[0]


def view_of_a_buffer(w, x):
    w.buffer[:] = x
    return w.view[0]


def buffer_under_a_view(w, x):
    w.view[0] = x[0]
    return w.buffer[0]


def values_of_a_dict(w, x):
    w.table["a"] = x[0]
    return sum(w.values)


def variable_of_a_caller(w, x):
    return w.library.variable("x").sum()


def file(w, x):
    np.save(w.path, x)
    return np.load(w.path).sum()


def text(w, x):
    w.stream.write(str(x[0]) + " ")
    return float(w.stream.getvalue().split()[-1])


def bits_and_back(w, x):
    return (x.view(np.int64) + 0).view(np.float64).sum()


def sign_bits_flipped(w, x):
    y = x * 1
    y.view(np.int64)[:] ^= np.int64(-(2**63))
    return y.sum()


def packed_and_unpacked(w, x):
    (bits,) = struct.unpack("q", struct.pack("d", x[0]))
    return struct.unpack("d", struct.pack("q", bits))[0]


def ratio(w, x):
    top, bottom = float(x[0]).as_integer_ratio()
    return top / bottom


def joined_by_a_directive(w, x):
    return np.r_["0,2", x, x].sum()


@pytest.fixture
def world(installed, tmp_path):
    w = SimpleNamespace(library=installed(LIBRARY), buffer=np.zeros(4), number=0.0, items=[0.0])
    w.matrix, w.column = scipy.sparse.eye_array(4, format="csr"), w.library.Column(w.buffer)
    w.residual = lambda y: y**3 - w.buffer[0] - w.number - 1
    w.generator = (2 * w.items[0] for _ in range(9))
    w.records, w.path, w.stream = np.zeros(4, "f8,i4"), str(tmp_path / "x.npy"), io.StringIO()
    w.records.dtype.names = "a", "b"
    w.pointer = ctypes.cast(w.buffer.ctypes.data, ctypes.POINTER(ctypes.c_double))
    w.view, w.table = memoryview(w.buffer), {"a": 0.0}
    w.values = w.table.values()
    return w


@pytest.mark.parametrize(
    "function",
    [
        *(sparse_entries, sparse_diagonal, buffer_of_a_callback, attribute_of_a_callback),
        *(list_of_a_generator, array_under_an_object, object_over_an_array, global_of_a_library),
        *(array_that_a_library_gives_twice, copied_by_a_library, written_by_a_library),
        *(write_that_changes_nothing, write_inside_a_container, field_of_records),
        *(memory_behind_a_pointer, file, text, bits_and_back, sign_bits_flipped),
        *(view_of_a_buffer, buffer_under_a_view, values_of_a_dict, variable_of_a_caller),
        *(packed_and_unpacked, ratio, joined_by_a_directive),
    ],
)
def test_a_way_round_the_derivative_is_refused(function, world):
    # Every buffer then holds the very values that will be written to it.
    function(world, X)
    with pytest.raises(pijit.GradientError, match=r"test_escapes.py:\d+"):
        pijit.grad(function, 1)(world, X)
    assert all(a.flags.writeable for a in (X, world.buffer, world.library.STATE))


def test_calls_that_cannot_reach_the_value_are_constants(world):
    library, buffer, history, model = world.library, world.buffer, [], SimpleNamespace(cache=None)
    spline = scipy.interpolate.CubicSpline(X, X)
    batches = (np.full(4, 3.0) for _ in range(99))

    def function(x):
        total = 0.0
        for _ in range(2):
            buffer[:] = x * next(batches)
            model.cache = buffer * library.constant() * library.variable("ONES")
            history.append(total)
            total += (world.matrix @ model.cache) @ spline(ONES)
        return total

    gradient = pijit.grad(function)
    for _ in range(2):
        assert_allclose(gradient(X), 12)
    assert len(history) == 4


def test_python_may_look_at_differentiated_values(world):
    tree, log = scipy.spatial.KDTree(X[:, None]), io.StringIO()

    def function(x):
        y = x * x
        nearest = tree.query(y[:, None])[1]
        world.library.look(x, y, {"y": y})
        print(y, file=log)
        return np.sum(y * X[nearest] / np.bincount(nearest)[nearest])

    assert_allclose(pijit.grad(function)(X), 2 * X * [1, 4 / 3, 4 / 3, 4 / 3])
    assert log.getvalue() == f"{X * X}\n"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.r_[x[-1:], x, x[:1]],
        lambda x: np.r_[0:2, x[0], -1:1:3j, x[1, 1]],
        lambda x: np.c_[x, 0:2, x[0]],
    ],
)
def test_joining_by_index(oracle, function):
    oracle.reverse(lambda x: np.sum(np.cumsum(function(x)) ** 2), X.reshape(2, 2))


def test_a_write_through_one_map_of_a_file_is_not_read_through_another(tmp_path):
    target = np.asarray(np.memmap(tmp_path / "data", float, "w+", shape=4))
    source = np.asarray(np.memmap(tmp_path / "data", float, "r"))

    def f(w):
        target[:] = w
        return source.sum() + w[0]

    with pytest.raises(pijit.GradientError, match="overlaps"):
        pijit.grad(f)(X)


class Keeper(logging.Handler):
    def __init__(self):
        super().__init__()
        self.last, self.all, self.array = 0.0, [], np.zeros(1)

    def emit(self, record):
        self.last = record.args[0]
        self.all.append(self.last)


class Writer(Keeper):
    def emit(self, record):
        self.array[0] = record.args[0]


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (Keeper, lambda handler: handler.last),
        (Keeper, lambda handler: handler.all[-1]),
        (Keeper, lambda handler: statistics.fmean(handler.all)),
        (Writer, lambda handler: handler.array[0]),
        (lambda: logging.handlers.BufferingHandler(99), lambda handler: handler.buffer[-1].args[0]),
    ],
)
def test_a_value_does_not_come_back_through_a_logging_handler(make, read):
    (logger := logging.Logger("fit")).addHandler(handler := make())

    def f(w):
        logger.warning("%s", 2 * w[0])
        return read(handler) * w[1]

    with pytest.raises(pijit.GradientError):
        pijit.grad(f)(X)


def test_a_handler_may_keep_what_the_result_does_not_need():
    (logger := logging.Logger("fit")).addHandler(handler := Keeper())
    scales = [2.0] * 20

    def f(w):
        logger.warning("%s", w @ w)
        return sum(scales[i] * w[i] for i in range(len(w))) * statistics.fmean(scales)

    assert pijit.grad(f)(X).tolist() == [4] * 4 and handler.all == [30]
