"""Which Python functions of NumPy and SciPy are inlined, as they are or as a stand-in.

Their Python is not compiled as a rule, since it mostly checks arguments and calls C that has no
generated form. A stand-in is a function of the prelude that does the same work for the usual forms
of call. It reads the object's attributes as any code does, so guards hold them:

    spline(x)        guards: spline is a CubicSpline; spline.c is float64[4, 39]; ...
                     %i = searchsorted %knots, %x;  ...
"""

from __future__ import annotations

import collections
import importlib
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from pijit.bytecode.instructions import Opcode
from pijit.capture.prelude.libraries.support import DENSITIES, SAMPLED, name_in_scipy
from pijit.capture.tracer import Tracer
from pijit.capture.values.nodes import ArrayNode, NumberNode, ValueNode, parts_of, reachable
from pijit.deopt.kinds import TUPLE
from pijit.ir.analysis.aliases import viewed
from pijit.ir.analysis.control_flow import reach
from pijit.ir.graph import Value
from pijit.ir.traits import writes_elements
from pijit.ir.types import Array, Scalar
from pijit.records import dataclass


def _everywhere(t: Tracer) -> bool:
    return True


def _in_derivatives(t: Tracer) -> bool:
    return t.is_differentiating


def _outside_derivatives(t: Tracer) -> bool:
    return not t.is_differentiating


def _where_only_used(t: Tracer) -> bool:
    """Outside a derivative, the result must be the real object if anything could look at it."""
    following = t.frame.decoded.instructions[t.frame.index + 1]
    is_used = following.opcode is Opcode.LOAD_ATTRIBUTE and following.arg in (*DENSITIES, "rvs")
    return t.is_differentiating or (is_used and not t.frame.in_prelude)


@dataclass(frozen=True)
class StandIn:
    """A function of a module in `capture/prelude/libraries`, which is imported on first use."""

    module: str
    name: str
    applies: Callable[[Tracer], bool] = _everywhere

    def load(self) -> Any:
        module = importlib.import_module(f"pijit.capture.prelude.libraries.{self.module}")
        return getattr(module, self.name)


_ASSERTIONS = "allclose array_equal equal array_less almost_equal array_almost_equal"
_SPARSE = ("csr_matrix", "csc_matrix", "coo_matrix", "csr_array", "csc_array", "coo_array")
_NORMAL = "scipy.stats._multivariate.multivariate_normal"
_SOLVERS = {
    **{f"optimize._zeros_py.{n}": "bracketed" for n in ("brentq", "brenth", "bisect", "ridder")},
    "optimize._zeros_py.newton": "newton",
    "optimize._minpack_py.fsolve": "fsolve",
    "optimize._root.root": "root",
    "integrate._quadpack_py.quad": "quad",
    "integrate._odepack_py.odeint": "odeint",
    "integrate._ivp.ivp.solve_ivp": "solve_ivp",
}
_STAND_INS = {
    "scipy.interpolate._interpolate._PPolyBase.__call__": StandIn("splines", "piecewise"),
    "scipy.interpolate._interpolate.PPoly.__call__": StandIn("splines", "piecewise"),
    "scipy.interpolate._bsplines.BSpline.__call__": StandIn("splines", "b_spline"),
    "scipy.interpolate._polyint._Interpolator1D.__call__": StandIn("splines", "tabulated"),
    "scipy.interpolate._fitpack2.UnivariateSpline.__call__": StandIn("splines", "univariate"),
    "scipy.interpolate._fitpack_py.splev": StandIn("splines", "splev"),
    "scipy.ndimage._filters.generic_filter": StandIn("filters", "generic_filter"),
    # A derivative would tape each entry of each product, where SciPy's transpose needs nothing.
    **dict.fromkeys(
        (
            "scipy.sparse._base._spbase.__matmul__",
            "scipy.sparse._base._spbase.dot",
            "scipy.sparse._matrix.spmatrix.__mul__",
        ),
        StandIn("sparse", "product", _outside_derivatives),
    ),
    **{
        f"numpy.testing._private.utils.assert_{name}": StandIn("assertions", name)
        for name in _ASSERTIONS.split()
    },
    "scipy.stats._distn_infrastructure.rv_generic.__call__": StandIn(
        "distributions", "frozen", _where_only_used
    ),
    f"{_NORMAL}_gen.__call__": StandIn("distributions", "frozen", _where_only_used),
    f"{_NORMAL}_frozen.logpdf": StandIn("sampling", "frozen_logpdf"),
    **{
        f"{_NORMAL}_gen.{name}": StandIn("sampling", f"normal_{name}") for name in ("pdf", "logpdf")
    },
    **{
        f"scipy.stats._distn_infrastructure.{owner}.rvs": StandIn("sampling", "rvs")
        for owner in ("rv_generic", "rv_discrete")
    },
    **{
        f"scipy.stats._multivariate.dirichlet_gen.{name}": StandIn(
            "distributions", f"dirichlet_{name}", _in_derivatives
        )
        for name in ("pdf", "logpdf")
    },
    **dict.fromkeys(
        ("scipy.sparse._construct.diags", "scipy.sparse._construct.diags_array"),
        StandIn("entries", "diagonals", _in_derivatives),
    ),
    "scipy.sparse.linalg._dsolve.linsolve.spsolve": StandIn("entries", "spsolve", _in_derivatives),
    **{f"scipy.{path}": StandIn("solvers", n, _in_derivatives) for path, n in _SOLVERS.items()},
}
# These pass their arguments on, or are plain NumPy.
_INLINED = frozenset(
    [
        *(
            f"scipy.stats._distn_infrastructure.{owner}.{name}"
            for owner in ("rv_frozen", "rv_continuous_frozen", "rv_discrete_frozen")
            for name in (*DENSITIES, "rvs")
        ),
        *(
            f"scipy.stats._{module}_distns.{kind}._rvs"
            for module in ("continuous", "discrete")
            for kind in sum(SAMPLED, ())
        ),
        f"{_NORMAL}_frozen.pdf",
        *(
            f"scipy.interpolate._interpolate.interp1d._call_{kind}"
            for kind in ("linear", "linear_np", "nearest", "previousnext", "spline")
        ),
    ]
)


def _name_of(function: FunctionType) -> str:
    """A wrapper may borrow a function's name, but not that of its code."""
    return f"{function.__globals__.get('__name__')}.{function.__code__.co_qualname}"


def is_inlined_as_it_is(function: FunctionType) -> bool:
    return _name_of(function) in _INLINED


def stand_in_for(t: Tracer, function: FunctionType) -> Any | None:
    found = _STAND_INS.get(_name_of(function))
    if found is None or not found.applies(t):
        return None
    return found.load()


def _is_real(value: Value) -> bool:
    return isinstance(value.type, Array | Scalar) and value.dtype.kind in "fc"


def is_seen_to_move(t: Tracer, node: ValueNode) -> bool:
    """Whether a differentiated input leads to the node. It is a guess, that errs towards no."""
    sources = collections.defaultdict(list)
    for block in t.graph.blocks():
        for argument, parameter in (pair for edge in block.edges for pair in edge.bindings()):
            sources[parameter].append(argument)
        for op in filter(writes_elements, block.ops):
            sources[viewed(op.operands[0])] += op.operands[1:]

    def before(value: Value) -> list[Value]:
        operands = value.op.operands if value.op and value.op.name != "stop_gradient" else ()
        return [v for v in (*operands, *sources[value]) if _is_real(v)]

    leaves = (n for n in reachable([node], t.state.heap) if isinstance(n, ArrayNode | NumberNode))
    found = reach([leaf.value for leaf in leaves], before)
    return any(value.op and value.op.name == "watch" for value in found)


def constructor_for(t: Tracer, cls: type, args: Sequence[ValueNode]) -> Any | None:
    """The stand-in for a spline or a sparse matrix whose data moves. It takes the class first."""
    name = name_in_scipy(cls) if t.is_differentiating else ""
    if name == "CubicSpline" and len(args) > 1 and is_seen_to_move(t, args[1]):
        return StandIn("splines", "fitted").load()
    if name in _SPARSE and args and parts_of(args[0], TUPLE) and is_seen_to_move(t, args[0]):
        return StandIn("entries", "constructed").load()
    return None
