"""Each composite rule against NumPy, through the evaluator, over layouts, dtypes and sizes."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pytest
import scipy.special

from pijit import library
from pijit.ir.builder import Builder
from pijit.ir.evaluator import Exited, evaluate
from pijit.ir.graph import Const, Exit, Graph, Snapshot
from pijit.ir.types import OBJECT, Scalar, type_of_array
from pijit.ir.verifier import verify
from pijit.library.operand_types import Boxed, Number, ScalarClass, Tensor
from pijit.library.protocol import Unsupported, WillRaise

Generator = np.random.Generator
NAN, INF = np.nan, np.inf


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape) * 4


V, W, M, N, T, S = (
    normal(7),
    normal(7)[::-1].copy(),
    normal(4, 5),
    normal(5, 3),
    normal(2, 4, 5),
    normal(4, 4),
)
BIG = normal(9, 10)
DEFINITE = S @ S.T + 4 * np.eye(4)
HOLES = np.where(M > 3, NAN, M)
ODD = np.array([NAN, INF, -INF, 0.0, -0.0, 1.5, 1e308])
BINS = np.array([2, 0, 3, 3, 1, 0, 2])
KNOTS = np.array([-4.0, -1.0, 0.0, 0.0, 2.0, 3.0, 5.0])
RNG = np.random.default_rng(3)


class Varying:
    """A number that is an input of the graph."""

    def __init__(self, value):
        self.value = value


class Trace:
    """The least that a rule needs of capture."""

    is_differentiating = is_in_surrogate = is_vectorized = False

    def __init__(self, dynamic):
        self.builder, self.dynamic, self.inputs = Builder(Graph("trace")), dynamic, []
        self.snapshot, self.outputs = Snapshot(()), []

    def exit(self, reason):
        return Exit(self.snapshot, reason)

    def decided(self, condition):
        return bool(condition.value) if isinstance(condition, Const) else None

    def specialise(self, number):
        return None

    def has_failed(self, reason):
        return False

    def input(self, value, type):
        self.inputs.append(value)
        return self.builder.input(type)

    def operand(self, value):
        if isinstance(value, np.ndarray):
            type = type_of_array(value)
            shape = tuple(None if self.dynamic and n != 1 else n for n in type.shape)
            return Tensor(self, self.input(value, replace(type, shape=shape)))
        if isinstance(value, Varying):
            type = Scalar(np.asarray(value.value).dtype)
            return Number(self, self.input(value.value, type), ScalarClass.PYTHON)
        if isinstance(value, Generator):
            return Boxed(self, self.input(value, OBJECT), Generator)
        return value

    def output(self, operand):
        if not isinstance(operand, Tensor | Number):
            return lambda results: operand
        position = len(self.outputs)
        self.outputs.append(operand.value)
        python = isinstance(operand, Number) and operand.scalar_class is ScalarClass.PYTHON
        return lambda results: results[position].item() if python else results[position]


def nested(change, value):
    if type(value) in (list, tuple):
        return type(value)(nested(change, item) for item in value)
    if type(value) is dict:
        return {key: nested(change, item) for key, item in value.items()}
    return change(value)


def compiled(function, args, kwargs, dynamic):
    trace = Trace(dynamic)
    result = library.call(trace, library.look_up(function), *nested(trace.operand, (args, kwargs)))
    readers = nested(trace.output, result)
    trace.builder.emit("return", *trace.outputs)
    verify(trace.builder.graph)
    results = evaluate(trace.builder.graph, *trace.inputs)
    if isinstance(results, Exited):
        raise Unsupported(f"left native code: {results.exit.reason.cause}")
    return nested(lambda read: read(results), readers)


def plain(function, args, kwargs, dynamic):
    args, kwargs = nested(lambda x: x.value if isinstance(x, Varying) else x, (args, kwargs))
    return function(*args, **kwargs)


def observe(run, case, variant, dynamic):
    """The result, the arguments afterwards, and the kinds of warning."""
    args, kwargs = nested(variant, (case.args, case.kwargs))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = run(case.function, args, kwargs, dynamic)
    arrays = [x for x in args if isinstance(x, np.ndarray | Generator)]
    outputs = [x for x in (result if type(result) in (list, tuple) else [result]) if np.ndim(x)]
    shared = [np.shares_memory(x, y) for x in outputs for y in arrays if np.ndim(y)]
    after = [x.bit_generator.state if isinstance(x, Generator) else x for x in arrays]
    return result, after, shared, sorted({str(w.message).split(" enc")[0] for w in caught})


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if type(ours) in (list, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(ours, np.ndarray | np.generic):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if isinstance(ours, np.ndarray) and ours.size:
            assert type_of_array(ours).writeable == type_of_array(theirs).writeable
            for flag in ("C", "F"):
                assert ours.flags[flag] == theirs.flags[flag]
            assert ours.flags.owndata or not theirs.flags.owndata
        slack = 200 * np.finfo(ours.dtype).eps if ours.dtype.kind in "fc" else 0
        np.testing.assert_allclose(ours, theirs, rtol=slack, atol=10 * slack)
    else:
        assert ours == theirs


def as_variant(change):
    def variant(value):
        if isinstance(value, np.ndarray):
            return change(value.copy())
        return copy.deepcopy(value) if isinstance(value, Generator) else value

    return variant


def retyped(change):
    return as_variant(
        lambda x: (
            change(x)
            if x.dtype == float and np.isfinite(x).all() and abs(x).max(initial=0) < 100
            else x
        )
    )


SAME = as_variant(lambda x: x)
VARIANTS = [
    as_variant(lambda x: np.array(x, order="F")),
    as_variant(lambda x: np.stack([x, x], -1)[..., 0]),
    retyped(lambda x: x.astype(np.float32)),
    retyped(lambda x: x.astype(np.int8)),
    retyped(lambda x: x.astype(np.int64)),
    retyped(lambda x: np.asarray(x > 0)),
    retyped(lambda x: np.asarray(x * (1 + 0.5j))),
    as_variant(lambda x: x[:0] if x.ndim else x),
    as_variant(lambda x: x[:1] if x.ndim else x),
]


class Case:
    def __init__(self, function, *args, **kwargs):
        self.function, self.args, self.kwargs = function, args, kwargs


GRID, JOIN = type(np.mgrid).__getitem__, type(np.r_).__getitem__
CASES = [
    *(Case(f, V) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.flip, np.flipud)),
    *(Case(f, [V, W]) for f in (np.hstack, np.vstack, np.column_stack, np.dstack)),
    *(Case(f, (M, M)) for f in (np.hstack, np.vstack, np.column_stack, np.dstack)),
    Case(np.atleast_3d, M, 1.0),
    Case(np.hstack, (1.0, V, [2, 3])),
    Case(np.append, Varying(0.5), V),
    Case(np.append, M, M, axis=1),
    Case(np.append, M, V),
    Case(np.split, M, 2),
    Case(np.split, V, [2, -1]),
    Case(np.array_split, M, 3, axis=1),
    Case(np.hsplit, S, 2),
    Case(np.vsplit, S, [1]),
    Case(np.fliplr, M),
    Case(np.flip, T, (0, 2)),
    Case(np.roll, V, -1),
    Case(np.roll, V, Varying(16)),
    Case(np.roll, M, 3),
    Case(np.roll, M, 0, axis=1),
    Case(np.roll, T, (1, -2), axis=(0, 2)),
    Case(np.tile, V, 3),
    Case(np.tile, V, (Varying(2), 1)),
    Case(np.tile, M, (2, 3)),
    Case(np.repeat, M, 2),
    Case(np.ndarray.repeat, M, Varying(3), axis=0),
    Case(np.take, M, BINS),
    Case(np.take, M, BINS - 2, axis=1),
    Case(np.take, M, 1, axis=1),
    Case(np.take, V, Varying(2)),
    Case(np.take, V, BINS * 5 - 3, mode="wrap"),
    Case(np.take, V, BINS * 5 - 3, mode="clip"),
    Case(np.take_along_axis, M, M.argsort(1), 1),
    Case(np.take_along_axis, M, M.argmax(0)[None], axis=0),
    Case(np.choose, BINS % 2, [V, W]),
    *(
        Case(np.pad, M, ((1, 2), (3, 0)), mode)
        for mode in ("constant", "edge", "wrap", "reflect", "symmetric")
    ),
    Case(np.pad, V, Varying(2), constant_values=(1, -2)),
    Case(np.pad, T, 1, constant_values=((1,), (2,), (3,))),
    *(
        Case(f, M, k)
        for f in (np.diag, np.diagonal, np.trace, np.triu, np.tril)
        for k in (0, -1, 4)
    ),
    Case(np.diagonal, M, 1, 1, 0),
    *(Case(np.diag, V, k) for k in (0, 2, -1)),
    Case(np.triu, T),
    Case(np.tri, 3, Varying(4), -1, dtype=bool),
    Case(np.diag_indices, 3),
    Case(np.diag_indices_from, S),
    *(Case(f, V, W) for f in (np.outer, np.inner, np.vdot, np.kron, np.subtract.outer)),
    *(Case(f, M, M) for f in (np.outer, np.inner, np.vdot, np.kron, np.multiply.outer)),
    Case(np.cross, V[:3], W[:3]),
    Case(np.cross, N, W[:3]),
    Case(np.cross, N, N[::-1]),
    Case(np.einsum, "ij,ij->i", M, M),
    Case(np.einsum, "ij,jk", M, N),
    Case(np.einsum, "ij,jk->ki", M, N),
    Case(np.einsum, "ij,kj->ki", BIG, BIG),
    Case(np.einsum, "bij,bkj->bik", normal(2, 9, 10), normal(2, 8, 10)),
    Case(np.einsum, "abj,kj->akb", normal(3, 4, 10), BIG),
    Case(np.einsum, "...j,jk->...k", T, N),
    Case(np.einsum, "i,ij,j", V[:4], M, W[:5]),
    Case(np.einsum, "i,j", V, W),
    Case(np.einsum, "i,->i", ODD, 0.0),
    *(Case(np.einsum, subscripts, S) for subscripts in ("ii", "ii->i", "ij->ji", "...")),
    Case(np.einsum, "ijk->kj", T),
    Case(np.tensordot, T, M),
    Case(np.tensordot, M, M),
    Case(np.tensordot, T, N, axes=(2, 0)),
    Case(np.tensordot, V, M, 0),
    *(Case(np.linalg.norm, V, order) for order in (None, 0, 1, 2, 3, INF, -INF)),
    Case(np.linalg.norm, T),
    Case(np.linalg.norm, M, "fro", keepdims=True),
    Case(np.linalg.norm, T, axis=-1),
    Case(np.linalg.norm, ODD[3:]),
    *(Case(f, DEFINITE) for f in (np.linalg.inv, np.linalg.det, np.linalg.cholesky)),
    Case(np.linalg.solve, S, V[:4]),
    Case(np.linalg.solve, S, M),
    Case(np.linalg.matmul, S, M),
    *(
        Case(f, x, **options)
        for f, x in [(f, M) for f in (np.var, np.std, np.ptp, np.average, np.count_nonzero)]
        + [(f, HOLES) for f in (np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd)]
        + [(f, HOLES) for f in (np.nanmax, np.nanmin, np.nanargmax, np.nanargmin)]
        + [(f, M) for f in (scipy.special.logsumexp, np.nanmean, np.nanvar, np.nanmax)]
        for options in ({}, {"axis": 1}, {"axis": 0, "keepdims": True})
    ),
    Case(np.ndarray.std, T, axis=(0, 2), ddof=1),
    Case(np.var, ODD),
    Case(np.nancumsum, HOLES, 1),
    Case(np.average, M, axis=0, weights=V[:4]),
    Case(np.average, M, weights=M * M),
    Case(np.cov, M),
    Case(np.cov, M, rowvar=False, bias=True),
    Case(np.cov, V),
    Case(scipy.special.logsumexp, np.array([[1.0, 1.0, -INF], [0.0, -50.0, -700.0]]), 1),
    Case(scipy.special.softmax, M, axis=1),
    Case(scipy.special.log_softmax, M),
    *(
        Case(f, x)
        for f in (np.flatnonzero, np.nonzero, np.where, np.argwhere)
        for x in (V > 0, T.round(-1))
    ),
    Case(np.searchsorted, KNOTS, M),
    Case(np.ndarray.searchsorted, KNOTS, Varying(0), side="right"),
    Case(np.isin, M.T, M[0]),
    Case(np.isin, ODD, ODD[1:], invert=True),
    Case(np.digitize, M, KNOTS),
    Case(np.digitize, KNOTS, KNOTS, right=True),
    Case(np.interp, M, KNOTS, V),
    Case(np.interp, np.r_[ODD, KNOTS, KNOTS + 0.5], KNOTS, ODD, -1, 2.0),
    Case(np.interp, [0.5, 1], KNOTS, V),
    Case(np.bincount, BINS),
    Case(np.bincount, BINS, weights=V, minlength=6),
    Case(np.histogram, BIG),
    Case(np.histogram, np.linspace(0, 1, 71), Varying(10)),
    Case(np.histogram, ODD, 4, (0, 1.5)),
    Case(np.histogram, M, 3, weights=M),
    Case(np.histogram, M, KNOTS),
    *(Case(np.rot90, T, k) for k in range(4)),
    Case(np.matrix_transpose, T),
    Case(np.unravel_index, Varying(17), (2, Varying(4), 3)),
    Case(np.putmask, M, M > 0, 2),
    Case(np.put_along_axis, M, M.argmax(1)[:, None], 0, 1),
    *(Case(np.linalg.matrix_power, S / 4, n) for n in (2, 3, 5)),
    Case(np.corrcoef, V, W),
    Case(np.corrcoef, N, rowvar=False),
    Case(np.vecdot, T, M),
    *(Case(f, x) for f in (np.iscomplexobj, np.isrealobj) for x in (V, Varying(1j))),
    Case(np.result_type, V, Varying(1.0), np.int8),
    *(Case(np.median, x, k) for x in (M, HOLES) for k in (None, 0, 1)),
    Case(np.median, ODD[1:]),
    Case(np.median, ODD[-1:]),
    Case(np.percentile, M, [0, 2.5, 50, 97.5, 100]),
    Case(np.quantile, V, Varying(0.3)),
    Case(np.polyfit, V, W, 1),
    Case(np.polyfit, V, W, deg=3),
    Case(np.diff, M),
    Case(np.diff, M, 2, axis=0),
    Case(np.diff, V, prepend=0, append=W),
    Case(np.gradient, V),
    Case(np.gradient, M, 0.5, Varying(2)),
    Case(np.gradient, T, np.float64(0.5), axis=1),
    Case(np.trapezoid, V, W),
    Case(np.trapezoid, M, dx=0.5, axis=0),
    Case(np.polyval, [1, -2.5, 3], M),
    Case(np.polyval, (1, 2), Varying(0.5)),
    Case(np.isclose, M, M.round(), atol=0.2),
    Case(np.isclose, ODD[:, None], -ODD, equal_nan=True),
    Case(np.isclose, Varying(1.0), 1),
    Case(np.isclose, ODD, 0),
    Case(np.allclose, M, M),
    Case(np.array_equal, V, W),
    Case(np.select, [M > 2, M < 0], [M, 1], default=Varying(2)),
    Case(np.angle, M, deg=True),
    Case(np.angle, Varying(1j)),
    Case(np.sinc, M.round()),
    Case(np.nan_to_num, ODD, neginf=-1),
    Case(np.isposinf, ODD),
    Case(np.isneginf, ODD),
    Case(np.meshgrid, V, BINS[:3]),
    Case(np.meshgrid, V, M, W, indexing="ij", sparse=True),
    Case(np.indices, (2, Varying(3))),
    Case(np.indices, [2, 3], float, sparse=True),
    Case(np.ix_, BINS, BINS),
    *(
        Case(GRID, grid, key)
        for grid in (np.mgrid, np.ogrid)
        for key in (
            np.s_[0:3, -1:1:0.3],
            np.s_[:3, 1:6:2],
            np.s_[0:1:5j, 2:3:1j],
            np.s_[0:1:4j],
            np.s_[1:4],
        )
    ),
    Case(JOIN, np.r_, (0, V, [1.5], Varying(2.0))),
    Case(JOIN, np.c_, (V, W)),
    Case(np.add.at, V, BINS - 2, W),
    Case(np.add.at, BINS, BINS, 1),
    Case(np.maximum.at, M, (BINS, BINS[::-1]), V),
    Case(np.subtract.at, M, BINS, V[:5]),
    Case(np.copyto, M, V[:5]),
    Case(np.copyto, M, 0, where=M > 0),
    Case(np.fill_diagonal, M, Varying(1)),
    *(
        Case(getattr(Generator, name), RNG, size=size)
        for name in (
            "random",
            "standard_normal",
            "standard_exponential",
            "standard_cauchy",
            "normal",
            "uniform",
            "laplace",
            "logistic",
            "gumbel",
            "lognormal",
            "rayleigh",
            "poisson",
        )
        for size in (None, (2, 3))
    ),
    *(
        Case(getattr(Generator, name), RNG, 2, 3)
        for name in (
            "exponential",
            "weibull",
            "pareto",
            "power",
            "chisquare",
            "standard_t",
            "standard_gamma",
            "gamma",
            "beta",
            "wald",
            "vonmises",
        )
    ),
    Case(Generator.normal, RNG, Varying(1), Varying(0.5), Varying(4)),
    Case(Generator.normal, RNG, M, abs(V[:5])),
    Case(Generator.uniform, RNG, -abs(V), 2, (3, 7)),
    Case(Generator.exponential, RNG, abs(V)),
    Case(Generator.integers, RNG, Varying(10)),
    Case(Generator.integers, RNG, -3, 3, 5, endpoint=True),
    Case(Generator.choice, RNG, Varying(10)),
    Case(Generator.choice, RNG, V),
    Case(Generator.choice, RNG, [-1, 1], size=(2, 3)),
    Case(Generator.choice, RNG, M, 6),
    Case(Generator.choice, RNG, 7, p=abs(V) / abs(V).sum()),
    Case(Generator.choice, RNG, W, 9, p=abs(V) / abs(V).sum()),
]
# A kernel is unrolled only if its length is known, so it is given as a list.
CASES += [
    Case(function, V, taps, mode)
    for function in (np.convolve, np.correlate)
    for taps in ([1, -2, 3], [0.5, 2, -1, 4])
    for mode in ("valid", "same", "full")
]
# So is a vector to be transformed, whose length must be known too.
CASES += [
    Case(function, V.tolist(), n, norm=norm)
    for function in (np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
    for n, norm in ((None, None), (4, "ortho"), (11, "forward"))
]


def name_of(case):
    return case.function.__name__


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_the_usual_form_is_generated(case, dynamic):
    assert_alike(*(observe(run, case, SAME, dynamic) for run in (compiled, plain)))


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_other_operands_agree_or_are_left_to_numpy(case):
    for number, variant in enumerate(VARIANTS):
        dynamic = bool((number + CASES.index(case)) % 2)
        try:
            ours = observe(compiled, case, variant, dynamic)
        except (Unsupported, WillRaise):
            continue
        assert_alike(ours, observe(plain, case, variant, dynamic))


@pytest.mark.parametrize(
    "case",
    [
        Case(np.var, V[:1], ddof=1),
        Case(np.nanmax, ODD[:1]),
        Case(np.nanmean, ODD[:1]),
        Case(np.average, V, weights=V * 0),
        Case(np.linalg.inv, S * 0),
        Case(np.linalg.cholesky, -DEFINITE),
        Case(np.linalg.norm, M, 2),
        Case(np.bincount, -BINS),
        Case(np.bincount, BINS, minlength=2),
        Case(np.take, V, BINS * 9),
        Case(np.add.at, V, BINS * 9, 1.0),
        Case(np.interp, V, W, V),
        Case(np.histogram, ODD),
        Case(np.pad, V, 9, "reflect"),
        Case(np.pad, V, Varying(-1)),
        Case(np.split, V, 2),
        Case(np.polyfit, V * 0 + 1, W, 2),
        Case(np.einsum, "ij,jk", M, M),
        Case(np.einsum, "iij->ij", T[:, :2]),
        Case(scipy.special.logsumexp, ODD),
        Case(Generator.normal, RNG, 0, Varying(-0.0)),
        Case(Generator.uniform, RNG, Varying(1), 0),
        Case(Generator.integers, RNG, Varying(0)),
        Case(Generator.choice, RNG, 7, p=abs(V)),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_errors_and_rare_cases_are_left_to_numpy(case, dynamic):
    with pytest.raises((Unsupported, WillRaise)):
        observe(compiled, case, SAME, dynamic)


def test_short_arrays_are_ranked(agrees, declines):
    agrees(np.argsort, np.array([0.5, -np.inf, 3.0, 0.25]))
    agrees(np.argsort, np.array([2, 1, 2, 1, 0]), kind="stable")
    declines(np.argsort, np.array([2, 1, 2]))
    declines(np.argsort, np.array([2.0, np.nan, 1.0]), kind="stable")
