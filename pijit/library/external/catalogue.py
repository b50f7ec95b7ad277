"""Which functions of NumPy, SciPy and Python are known to do nothing but compute.

A function is recognised by identity: it must be what its module holds under its own name, and be
made of that package's code. So a replacement patched into `numpy` is never taken for it.
"""

from __future__ import annotations

import functools
import operator
import sys
import types
from typing import Any

from pijit.library.unpatched_numpy import np
from pijit.records import dataclass


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True)
class Namespace:
    """The public functions of a module or class: all but `excluded`, or else just `only`.

    Those that are `writing` may change an argument. Those that are `impure` may also print or draw
    from a random stream, so no call is repeated, and none is tried on probe inputs.
    """

    excluded: frozenset[str] = frozenset()
    writing: frozenset[str] = frozenset()
    only: frozenset[str] | None = None
    impure: frozenset[str] = frozenset()

    def admits(self, name: str) -> bool:
        if self.only is not None:
            return name in self.only
        return name not in self.excluded and not name.startswith("_")


@dataclass(frozen=True)
class Purity:
    """The effects of a catalogued function. `owner` names its module, class or ufunc."""

    owner: str
    name: str
    writes: bool
    is_impure: bool = False

    @property
    def is_foldable(self) -> bool:
        """Whether a call on immutable constants may be made once, at capture."""
        is_query = self.owner in ("numpy", "class") and self.name in _TYPE_QUERIES
        return is_query or self.owner in ("math", "cmath")

    @property
    def may_use_fft_backend(self) -> bool:
        return self.owner == "scipy.fft" or self.name in _FFT_USERS.get(self.owner, ())


_TYPE_QUERIES = names(
    """dtype finfo iinfo result_type promote_types can_cast issubdtype isdtype min_scalar_type
    broadcast_shapes isscalar ndim shape size iscomplexobj isrealobj"""
)
_IN_PLACE = names(
    "setitem iadd isub imul imatmul itruediv ifloordiv imod ipow ilshift irshift iand ior ixor"
)
_OPERATORS = _IN_PLACE | names(
    """add sub mul matmul truediv floordiv mod pow lshift rshift and_ or_ xor neg pos abs invert inv
    lt le eq ne ge gt not_ truth index getitem contains"""
)
# The other functions of `numpy.random` are methods of its hidden RandomState.
_STREAM_FUNCTIONS = names("seed ranf sample")
_POLYNOMIALS = ("polynomial", "chebyshev", "legendre", "hermite", "hermite_e", "laguerre")

# What is left out takes a callback, does I/O, looks at frames, or reads or sets global state.
MODULES: dict[str, Namespace] = {
    "numpy": Namespace(
        names(
            """apply_along_axis apply_over_axes fromfunction mask_indices frompyfunc fromiter
            load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex
            from_dlpack info show_config show_runtime get_include test bmat nested_iters
            seterr geterr seterrcall geterrcall setbufsize getbufsize
            set_printoptions get_printoptions printoptions array2string array_repr array_str"""
        ),
        names("copyto put putmask place put_along_axis fill_diagonal"),
    ),
    "numpy.linalg": Namespace(names("test")),
    "numpy.fft": Namespace(names("test")),
    "numpy.lib.stride_tricks": Namespace(),
    "numpy.lib.scimath": Namespace(),
    "numpy.lib.array_utils": Namespace(names("byte_bounds")),
    "numpy.strings": Namespace(),
    "numpy.random": Namespace(writing=_STREAM_FUNCTIONS, only=_STREAM_FUNCTIONS | {"default_rng"}),
    **{f"numpy.polynomial.{kind}": Namespace(names("chebinterpolate")) for kind in _POLYNOMIALS},
    "numpy.polynomial.polyutils": Namespace(only=names("trimcoef")),
    "scipy.special": Namespace(
        names("seterr geterr test"), impure=names("ellip_harm_2 ellip_normal")
    ),
    "scipy.linalg": Namespace(
        names("funm get_blas_funcs get_lapack_funcs test"),
        impure=names("clarkson_woodruff_transform fractional_matrix_power logm signm"),
    ),
    "scipy.fft": Namespace(
        names(
            """set_workers get_workers set_backend set_global_backend register_backend skip_backend
            test"""
        )
    ),
    "scipy.signal": Namespace(
        names("choose_conv_method test"), names("coherence csd periodogram sweep_poly welch")
    ),
    "scipy.ndimage": Namespace(
        names(
            """generic_filter generic_filter1d generic_laplace generic_gradient_magnitude
            vectorized_filter geometric_transform labeled_comprehension test"""
        ),
        names("distance_transform_bf distance_transform_cdt distance_transform_edt"),
    ),
    "scipy.spatial.distance": Namespace(names("test"), impure=names("directed_hausdorff")),
    "scipy.integrate": Namespace(
        only=names("trapezoid cumulative_trapezoid simpson cumulative_simpson romb"),
        impure=names("romb"),
    ),
    "scipy.stats": Namespace(
        only=names(
            """rankdata zscore skew kurtosis moment sem iqr entropy gmean hmean trim_mean
            median_abs_deviation"""
        )
    ),
    "math": Namespace(),
    "cmath": Namespace(),
    "operator": Namespace(writing=_IN_PLACE, only=_OPERATORS),
    "builtins": Namespace(
        only=names("abs all any divmod getattr len max min pow round sorted sum")
    ),
}

# The ufuncs of `scipy.special` whose loops report nothing while its `errstate` ignores errors. Some
# others warn of a truncated argument, or raise when Boost overflows or memory runs out.
_SILENT_LOOPS = names(
    """agm bei beip ber berp besselpoly beta betainc betaincc betainccinv betaincinv betaln binom
    boxcox boxcox1p cbrt chdtr chdtrc chdtri cosdg cosm1 cotdg dawsn ellipe ellipeinc ellipk
    ellipkinc ellipkm1 elliprc elliprd elliprf elliprg elliprj entr erf erfc erfcinv erfcx erfi
    erfinv eval_chebyc eval_chebys eval_chebyt eval_chebyu eval_gegenbauer eval_genlaguerre
    eval_hermite eval_hermitenorm eval_jacobi eval_laguerre eval_legendre eval_sh_chebyt
    eval_sh_chebyu eval_sh_jacobi eval_sh_legendre exp1 exp10 exp2 expi expit expm1 exprel gamma
    gammainc gammaincc gammainccinv gammaincinv gammaln gammasgn gdtr gdtrc hankel1 hankel1e
    hankel2 hankel2e huber hyp1f1 hyp2f1 hyperu i0 i0e i1 i1e inv_boxcox inv_boxcox1p it2struve0
    itmodstruve0 itstruve0 iv ive j0 j1 jv jve k0 k0e k1 k1e kei keip ker kerp kl_div kolmogi
    kolmogorov kv kve log1p log_expit log_ndtr log_wright_bessel loggamma logit lpmv modstruve ndtr
    ndtri ndtri_exp owens_t pdtr pdtrc poch powm1 pseudo_huber psi radian rel_entr rgamma round
    sindg spence stdtr struve tandg tklmbda voigt_profile wofz wright_bessel wrightomega xlog1py
    xlogy y0 y1 yv yve zetac"""
)

# The functions outside `scipy.fft` that may call it.
_FFT_USERS = {
    "scipy.signal": names(
        """coherence convolve correlate csd czt envelope fftconvolve firwin2 freqz
        freqz_sos get_window hilbert hilbert2 istft minimum_phase oaconvolve periodogram resample
        sosfreqz spectrogram stft welch zoom_fft"""
    ),
    "scipy.linalg": names("matmul_toeplitz"),
}

ARRAY_METHODS = Namespace(
    names("resize setflags tofile dump"), names("sort partition fill put setfield byteswap")
)
UFUNC_METHODS = Namespace(writing=names("at"), only=names("at reduce accumulate reduceat outer"))
RANDOM_METHODS = Namespace(names("spawn get_state set_state"))
DISTRIBUTION_METHODS = Namespace(only=names("pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf"))

SCALAR_CLASSES = frozenset(np.sctypeDict.values()) - {np.object_, np.void}
NUMBER_CLASSES = frozenset({bool, int, float, complex})
# No operation on these can reach the user's code.
PLAIN_CLASSES = frozenset(
    {*SCALAR_CLASSES, *NUMBER_CLASSES, str, bytes, range}
    | {types.NoneType, types.EllipsisType, types.NotImplementedType}
)
_CONSTRUCTORS = SCALAR_CLASSES | NUMBER_CLASSES | {np.dtype, np.finfo, np.iinfo}
_METHOD_OWNERS = {np.ndarray, np.generic, np.dtype, *SCALAR_CLASSES, *NUMBER_CLASSES}

_DISPATCHERS = (type(np.sort), type(functools.cache(abs)))
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
# The classes of Cython's functions and of SciPy's own wrappers, none of which can be imported here.
_WRAPPERS = ("cython_function_or_method", "fused_cython_function", "_Function", "MultiUFunc")
_PACKAGES = ("numpy", "scipy")
_DISTRIBUTION_MODULES = ("scipy.stats._continuous_distns", "scipy.stats._discrete_distns")


def random_classes() -> tuple[type, ...]:
    """The classes of random stream. None can exist until `numpy.random` has been imported."""
    return (np.random.Generator, np.random.RandomState) if "numpy.random" in sys.modules else ()


def bit_generator_classes() -> tuple[type, ...]:
    if "numpy.random" not in sys.modules:
        return ()
    return tuple(getattr(np.random, name) for name in names("PCG64 PCG64DXSM MT19937 Philox SFC64"))


def is_distribution(cls: type) -> bool:
    """Whether this is the class of one of SciPy's own distributions, such as `stats.norm`."""
    home = sys.modules.get(cls.__module__) if cls.__module__ in _DISTRIBUTION_MODULES else None
    return cls.__name__.endswith("_gen") and getattr(home, cls.__name__, None) is cls


def has_silent_loop(ufunc: np.ufunc) -> bool:
    """Whether this is a ufunc of `scipy.special` whose inner loop a kernel may call."""
    name = ufunc.__name__
    return name in _SILENT_LOOPS and getattr(sys.modules.get("scipy.special"), name, None) is ufunc


def purity_of(function: Any) -> Purity | None:
    """What the catalogue says about a function, method or class."""
    kind = type(function)
    if kind is type and function in (*random_classes(), *bit_generator_classes()):
        return Purity("stream", function.__name__, False)
    if kind is type or function is np.dtype:
        return Purity("class", function.__name__, False) if function in _CONSTRUCTORS else None
    if kind in _DESCRIPTORS:
        return _descriptor(function.__objclass__, function.__name__)
    if kind is types.MethodType or kind is types.BuiltinMethodType:
        owner = function.__self__
        if type(owner) is np.ufunc:
            return purity_of(owner) and _member(owner.__name__, UFUNC_METHODS, function.__name__)
        if type(owner) in random_classes():
            unbound = getattr(function, "__func__", None)
            return purity_of(unbound or getattr(type(owner), function.__name__))
    if not _is_genuine(function):
        return None
    name = getattr(function, "__name__", "")
    for module, namespace in MODULES.items():
        if module in sys.modules and vars(sys.modules[module]).get(name) is function:
            return _member(module, namespace, name)
    for kind_name in ("rv_continuous", "rv_discrete"):
        base = getattr(sys.modules.get("scipy.stats"), kind_name, None)
        if base and vars(base).get(name) is function:
            return _member(kind_name, DISTRIBUTION_METHODS, name)
    owner = next((cls for cls in random_classes() if vars(cls).get(name) is function), None)
    return None if owner is None else _descriptor(owner, name)


def _member(owner: str, namespace: Namespace, name: str) -> Purity | None:
    if not namespace.admits(name):
        return None
    is_impure = name in namespace.impure
    return Purity(owner, name, is_impure or name in namespace.writing, is_impure)


def _descriptor(owner: type, name: str) -> Purity | None:
    if owner is np.ufunc:
        return _member("ufunc", UFUNC_METHODS, name)
    if owner in random_classes():
        return Purity(owner.__name__, name, True) if RANDOM_METHODS.admits(name) else None
    if type(owner) is not type or owner not in _METHOD_OWNERS:
        return None
    if name.startswith("__"):
        return purity_of(vars(operator).get(name))
    return _member("ndarray", ARRAY_METHODS, name)


def _is_genuine(function: Any) -> bool:
    """Whether a callable is compiled, or was written in NumPy or SciPy, whatever it claims."""
    if type(function) in _DISPATCHERS:
        function = function.__wrapped__
    kind = type(function)
    if kind is types.FunctionType:
        return str(function.__globals__.get("__name__")).partition(".")[0] in _PACKAGES
    return kind is np.ufunc or kind is types.BuiltinFunctionType or kind.__name__ in _WRAPPERS
