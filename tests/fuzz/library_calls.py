"""Makes random calls to the functions of the function table, as functions of one real vector.

An argument's form is drawn by its parameter's name, and a call is kept if the library accepts it.
So nothing here knows which functions, or which of their forms, have a derivative.
"""

import functools
import importlib
import inspect
import itertools
import random
import textwrap
import warnings
from dataclasses import dataclass

import numpy as np

from pijit.tools.function_table import OPAQUE, forms

SIZE = 40
_TRIES = 60
_PRELUDE = """
import cmath, math, operator
import numpy, numpy as np
import scipy.fft, scipy.integrate, scipy.linalg, scipy.ndimage, scipy.signal, scipy.special
import scipy.spatial.distance, scipy.stats
C = np.sin(np.arange(1.0, 41.0) ** 2)
"""
_OPERATORS = (
    "add sub mul truediv floordiv mod pow matmul neg pos abs getitem iadd imul ipow setitem"
)
_REDUCERS = "add subtract multiply divide maximum minimum fmax logaddexp hypot"
_DISTRIBUTIONS = "norm t gamma beta expon halfnorm lognorm laplace logistic cauchy poisson"

_SHAPES = [(), (), (1,), (3,), (3,), (4,), (5,), (3, 3), (3, 3), (2, 3), (4, 3), (3, 1), (2, 2, 2)]
_DOMAINS = ["{}", "{}", "{}", "({} + 3)", "({} / 6 + 0.5)"]
_LAYOUTS = ["{}", "{}", "{}", "{}.copy()", "{}[::-1]", "np.asfortranarray({})", "{}.astype(SINGLE)"]
_AXES = ["0", "1", "-1", "None", "(0, 1)", "(-1,)", "2"]
_COUNTS = ["0", "1", "2", "2", "3", "4", "-1"]
_INDICES = [
    *("1", "-1", "[0, 2, 0]", "np.array([1, 0, 1])", "np.array([[0, 1, 1]])", "slice(1, None)"),
    *("np.array([True, False, True])", "(slice(None), 0)", "(Ellipsis, None)", "([0, 1], [1, 1])"),
]
_SIZES = ["-1", "3", "(3, 3)", "(-1, 1)", "(2, -1)", "(2, 2, 3)", "(1, 2)"]
_MODES = """full same valid reflect constant nearest mirror wrap edge symmetric clip raise mean
    linear_ramp reduced complete r economic"""


def _texts(words):
    return [repr(word) for word in words.split()]


_BY_NAME = {
    **dict.fromkeys(("axis", "axis1", "axis2", "axes", "source", "destination"), _AXES),
    **dict.fromkeys(("n", "k", "N", "M", "offset", "deg", "num", "ddof", "kth", "m"), _COUNTS),
    **dict.fromkeys(("order", "edge_order", "decimals", "shift", "origin", "trans"), _COUNTS),
    **dict.fromkeys(("indices", "obj", "ind", "repeats", "indices_or_sections"), _INDICES),
    **dict.fromkeys(("shape", "new_shape", "s", "size", "reps", "pad_width"), _SIZES),
    **dict.fromkeys(("window_shape", "l_and_u"), ("2", "(1, 1)", "(2, 0)", "(0, 2)")),
    **dict.fromkeys(("rcond", "rtol", "atol", "tol"), ("None", "1e-10", "0.3", "0.7")),
    **dict.fromkeys(("dtype", "output"), ("None", "float", "complex", "SINGLE", "int")),
    **dict.fromkeys(("where", "condition", "mask"), ("C[:3] > 0", "C[:9].reshape(3, 3) > 0")),
    "mode": _texts(_MODES),
    "ord": ["None", "1", "2", "-1", "-2", "3", "0", "0.5", "np.inf", "-np.inf", "'fro'", "'nuc'"],
    "q": ["0.3", "0.5", "0", "1", "[0.2, 0.9]", "40"],
    "norm": ["None", *_texts("ortho forward backward")],
    "metric": _texts("euclidean sqeuclidean cityblock cosine"),
    "method": _texts("linear lower midpoint nearest direct fft"),
    "assume_a": [*_texts("gen sym her pos diagonal tridiagonal banded"), "'lower triangular'"],
    "UPLO": _texts("L U"),
    "sigma": ["0.7", "1.5", "(0.5, 1.0)"],
    "subscripts": _texts("ij,jk ii ij->j i,i i,j ij,ij->i ...j,j ii->i ij,j,i ijk->kj"),
}
_SEQUENCES = ("arrays", "tup", "choices", "choicelist", "lu_and_piv", "c_and_lower")
_EDGES = (0.0, 0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -3.0, 3.0, 1e-9, 1e-200, 30.0, -30.0, 800.0, -800.0)


@dataclass(frozen=True)
class Call:
    """`source` defines `f(x)`, which gives the call's result and then its array arguments."""

    name: str
    source: str
    x: np.ndarray
    is_at_edge: bool

    def function(self, single=np.float32):
        table = {"SINGLE": single, "leaves": leaves, "__name__": "fuzzed"}
        exec(compile(_PRELUDE + self.source, f"<{self.name}>", "exec"), table)
        return table["f"]

    def __str__(self):
        return f"{self.source}x = np.array({self.x.tolist()})"


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for part in value for leaf in leaves(part)]
    return [] if value is None else [np.asarray(value)]


@functools.cache
def names():
    """Every call in the table, as the text of its callee."""
    found = [
        f"{owner}.{name}"
        for owner, members in forms().items()
        for name, form in members.items()
        if form != OPAQUE and (owner, name) != ("numpy.random", "seed")
    ]
    found += [f"operator.{name}" for name in _OPERATORS.split()]
    methods = itertools.product(_REDUCERS.split(), ("reduce", "accumulate", "outer", "at"))
    found += [f"numpy.{ufunc}.{method}" for ufunc, method in methods]
    methods = itertools.product(_DISTRIBUTIONS.split(), ("pdf", "logpdf", "cdf", "sf", "logpmf"))
    found += [f"scipy.stats.{kind}.{method}" for kind, method in methods]
    return [*found, "numpy.r_", "numpy.c_", "abs", "max", "min", "sum", "pow", "divmod", "round"]


def _parameters(name):
    """The names of the required parameters, and the others with their defaults."""
    table = {}
    exec(_PRELUDE, table)
    try:
        function = eval(name, table)
        if isinstance(function, np.ufunc):
            # SciPy's own loops corrupt memory under a mask, in plain Python too.
            masks = [] if name.startswith("scipy.") else ["where"]
            return ["x"] * function.nin, dict.fromkeys(["out", *masks, "dtype"])
        listed = inspect.signature(function).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return None, {"axis": None}
    named = [p for p in listed if p.kind is not p.VAR_KEYWORD]
    if any(p.kind is p.VAR_POSITIONAL for p in named):
        return None, {p.name: p.default for p in named if p.kind is p.KEYWORD_ONLY}
    required = [p.name for p in named if p.default is p.empty]
    return required, {p.name: p.default for p in named if p.default is not p.empty}


class _Writer:
    """Writes one call. Most of its arrays have one shape, so that they fit each other."""

    def __init__(self, rng):
        self.rng, self.used, self.lines, self.arrays = rng, 0, [], []
        self.shape, self.domain = rng.choice(_SHAPES), rng.choice(_DOMAINS)

    def _elements(self, shape, source):
        count = int(np.prod(shape))
        start = self.used = self.used if self.used + count <= SIZE else 0
        self.used += count
        if not shape:
            return self.rng.choice(["{}", "{}", "float({})", "np.array({})"]).format(
                f"{source}[{start}]"
            )
        return f"{source}[{start}:{start + count}].reshape{shape}"

    def data(self, is_first=False):
        rng = self.rng
        shape = self.shape if is_first or rng.random() < 0.6 else rng.choice(_SHAPES)
        source = "C" if rng.random() < (0.1 if is_first else 0.3) else "x"
        domain = self.domain if rng.random() < 0.7 else rng.choice(_DOMAINS)
        text = domain.format(self._elements(shape, source))
        if rng.random() < 0.1:
            text = f"({text} + 1j * {self._elements(shape, source)})"
        if not shape:
            return text
        if len(shape) > 1 and shape[-1] == shape[-2] and rng.random() < 0.4:
            text = f"({text} + {text}.swapaxes(-1, -2).conj() + 9 * np.eye({shape[-1]}))"
        if len(shape) == 1 and rng.random() < 0.1:
            text = f"np.cumsum({text} + 3)"
        name = f"a{len(self.lines)}"
        self.lines.append(f"{name} = {rng.choice(_LAYOUTS).format(f'({text} * 1)')}")
        if rng.random() < 0.07:
            return f"[{', '.join(f'{name}[{k}]' for k in range(shape[0]))}]"
        self.arrays.append(name)
        return name

    def argument(self, name, default=None, is_first=False):
        rng = self.rng
        if type(default) is bool or name in ("keepdims", "copy"):
            return rng.choice(["True", "False"])
        if name in _SEQUENCES or (name == "*" and rng.random() < 0.1):
            second = self.data() if "_and_" not in name else rng.choice(["True", "[1, 2, 2]"])
            return rng.choice(["({}, {})", "[{}, {}]"]).format(self.data(True), second)
        if name in _BY_NAME and rng.random() < (0.3 if is_first else 0.9):
            return rng.choice(_BY_NAME[name])
        if rng.random() < (0.03 if is_first else 0.3 if name == "*" else 0.12):
            return rng.choice(_COUNTS + _INDICES + _SIZES + ["0.5", "2.0", "0.0"])
        return self.data(is_first)

    def call(self, name, required, optional):
        rng = self.rng
        if required is None:
            required = ["subscripts"] * name.endswith("einsum") + ["*"] * rng.choice([1, 2, 2, 3])
        if name.endswith((".at", "etitem")):
            required = ["a", "indices", "b"][: 2 if name.endswith("getitem") else 3]
        callee = name.replace("numpy.random.Generator", "np.random.default_rng(0)")
        callee = callee.replace("numpy.random", "np.random.RandomState(0)")
        required = required[1:] if callee != name and required[:1] == ["self"] else required
        given = [self.argument(each, is_first=not n) for n, each in enumerate(required)]
        rest = list(optional)
        while rest and rng.random() < 0.25:
            given.append(self.argument(each := rest.pop(0), optional[each]))
        chosen = rng.sample(rest, min(len(rest), rng.choice([0, 0, 1, 1, 2])))
        given += [f"{each}={self.argument(each, optional[each])}" for each in chosen]
        if name.startswith("numpy.ndarray.") and given:
            return f"({given[0]}).{name.rpartition('.')[2]}({', '.join(given[1:])})"
        return (f"{callee}[{{}}]" if name.endswith("_") else f"{callee}({{}})").format(
            ", ".join(given)
        )

    def source(self, name, required, optional):
        """The arguments are given back too, and one may be written, for the sake of views."""
        call = self.call(name, required, optional)
        self.lines.append(f"y = {call}")
        # A library may leave anything in an argument that it was allowed to overwrite.
        arrays = [] if "overwrite" in "".join(optional) else self.arrays
        if arrays and self.rng.random() < 0.25:
            self.lines.append(f"{self.rng.choice(arrays)} *= 1.5")
        self.lines.append(f"return y, ({''.join(f'{each}, ' for each in arrays)})")
        return "def f(x):\n" + textwrap.indent("\n".join(self.lines), "    ") + "\n"


def _point(rng, is_at_edge):
    x = np.array([rng.uniform(-2, 2) for _ in range(SIZE)])
    if is_at_edge:
        share, edge = rng.choice([0.15, 0.5, 1]), rng.choice([None, *_EDGES])
        for k in [k for k in range(SIZE) if rng.random() < share]:
            x[k] = rng.choice(_EDGES) if edge is None else edge
    return x


def _outcome(call, x):
    """The call's numbers, its exception, or None if it gives something else."""
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            parts = leaves(call.function()(x.copy()))
    except Exception as error:
        return error
    is_numeric = all(part.dtype.kind in "biufc" for part in parts)
    if not (is_numeric and 0 < sum(part.size for part in parts) <= 500):
        return None
    return np.concatenate([part.ravel() for part in parts])


def generate(name, seed):
    """A call that the library accepts, or now and then one that it does not, if one is found."""
    importlib.import_module("scipy.stats")
    rng, (required, optional) = random.Random(f"{name} {seed}"), _parameters(name)
    wants_mistake, is_at_edge = rng.random() < 0.05, rng.random() < 0.5
    for _ in range(_TRIES):
        source = _Writer(rng).source(name, required, optional)
        call = Call(name, source, _point(rng, is_at_edge), is_at_edge)
        usual = _outcome(call, _point(rng, False))
        if isinstance(usual, Exception):
            if wants_mistake and not isinstance(usual, SyntaxError):
                return call
        elif usual is not None and np.isfinite(usual).mean() > 0.7:
            if "x[" in source and _outcome(call, call.x) is not None:
                return call
    return None
