"""Writes the page that says which form each NumPy and SciPy function gets.

Run `python -m pijit.tools.function_table > docs/functions.md`, with SciPy installed.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from pijit import library
from pijit.capture.collector import BY_LIBRARY_CALL
from pijit.deopt.kinds import Same
from pijit.ir.ops.elementwise import UFUNCS
from pijit.library.external.catalogue import MODULES, has_silent_loop
from pijit.library.registry import RULES

GENERATED = "generated"
UFUNC = "ufunc"
LISTED = "listed"
WRITING = "listed, writes"
OPAQUE = "opaque"

_INTRODUCTION = """\
# Functions

This page says what pijit does with a call to each public function of NumPy, of `math` and `cmath`,
and of the parts of SciPy that it knows; the rest of SciPy is opaque. It is written by
`python -m pijit.tools.function_table > docs/functions.md`, here for {versions}.

| Form | What happens | Fuses | Allowed by `fullgraph=True` |
|---|---|---|---|
| generated | The usual forms of call become native code. Any other form is listed. | yes | yes |
| ufunc | An elementwise op in a kernel: inlined code, or the ufunc's own inner loop. | yes | yes |
| listed | Native code calls the real function and checks the type of its result. | no | yes |
| listed, writes | The same, in order with every other write and random draw. | no | yes |
| opaque | Treated as unknown Python: it has callbacks, I/O or global state. | no | no |

- A generated function gives way to the listed call for an option that it does not know, for a dtype
  that has no native form (`longdouble`, strings, and most uses of `float16` and of dates), and for
  data on which NumPy would raise or warn in words of its own.
- A listed call that is given `out=`, or an option such as `overwrite_input`, writes.
- A call is opaque if an argument could run Python code: an object array, a subclass of `ndarray`,
  a function, or an instance of one of your classes.
- Under a NumPy newer than 2.6, the newest tested, every function and method is listed, so that it
  does whatever that release does. Operators, subscripts, ufuncs and loops are still generated, as
  is everything inside a derivative. `PIJIT_TRUST_NUMPY=1` generates the rest too.
- Functions are known by identity. One that has been replaced, as by `np.tanh = my_tanh`, is
  compiled like any function of yours.
- `np.mgrid`, `np.ogrid`, `np.r_` and `np.c_` are generated, as are the `reduce`, `accumulate`,
  `outer` and `at` methods of the common ufuncs.
- `argsort` is generated for a vector of up to 32 elements with no NaN, and with no ties unless the
  sort is stable.
- `isin` is generated for a table of up to 32 entries.
- `searchsorted` is generated for one key in any table. For an array of keys the table must be
  sorted, and have no more than 4,096 entries and 128 for each key.
- NumPy itself is called where its answer depends on its loop: for `fmax` or `fmin` of zeros of both
  signs, a float that `uint32` cannot hold, or an `einsum` or `vdot` whose result is not finite.
- `convolve` and `correlate` are generated for up to 256 taps. Stacks in `solve`, `inv`, `det` and
  `cholesky` are generated for real matrices of up to five or six rows.
- A `RandomState`'s methods have the forms of the functions of `numpy.random`. Its `binomial` is
  generated for a mean of up to 30, and its `beta` if a shape is above 1.
- An existing `np.vectorize` object is compiled as a loop round your function, if it has no
  `excluded` or `cache`, and gives one number or has a `signature`.
- Of Python's `random` module and `random.Random`, `random`, `getrandbits` (1 to 63 bits),
  `randint`, `randrange`, `choice`, `choices`, `sample`, `shuffle` and the real-valued distributions
  are native, and `seed` is listed. The rest are opaque.
- The constructors of `Generator`, `RandomState` and the bit generators are listed.
- In `scipy.stats`, `pdf`, `pmf`, `cdf`, `sf` and their logarithms are generated for any
  distribution, frozen or not, whose formula in SciPy is made of this page's ufuncs, as most are.
  So are `ppf` and `isf` of a continuous one, between 0 and 1. The others are listed.
- `rvs` is native, given numbers as parameters, for `norm`, `uniform`, `expon`, `laplace`,
  `logistic`, `gamma`, `t`, `chi2`, `lognorm`, `beta`, `poisson`, `binom` and `bernoulli`. So are
  `pdf` and `logpdf` of `multivariate_normal`, whose last 64 covariances SciPy factors only once.
- Calling a `CubicSpline`, `PPoly` or `BSpline`, or a Hermite, PCHIP or Akima interpolator, is
  native for float64 values or vectors along axis 0. So are `interp1d`, `UnivariateSpline` and
  `splev` for float64 values, the last two with no derivative and with extrapolation.
- The product of a real CSR or CSC matrix and a float64 vector or matrix is native, for up to 50,000
  multiplications. A longer one is listed for a vector, and opaque for a matrix.
- In `numpy.testing`, `assert_allclose`, `assert_equal`, `assert_array_equal`, `assert_array_less`
  and the two `almost_equal` checks are native when they pass on real numbers and arrays with no
  NaN. NumPy makes any other check, and raises its error.
- A ctypes function is called directly, without the GIL, if its `argtypes` and `restype` are floats
  or integers of 32 or 64 bits, and it has no `errcheck` or `use_errno`. So is such a function
  that cffi has loaded with `dlopen`. Any other is opaque.
- `apply_along_axis` and `scipy.ndimage.generic_filter` are compiled as loops round your function,
  though the tables below call them opaque. The filter needs a function with no side effects, and
  no options but `size` or `footprint`, `mode`, `cval` and `extra_arguments`.
"""

_OTHER_OWNERS = {
    "numpy.ndarray": np.ndarray,
    "numpy.random": np.random,
    "numpy.random.Generator": np.random.Generator,
}


def form_of(function: Any) -> str:
    if isinstance(function, np.ufunc) and function.signature is None:
        has_loop = any(set(loop[: function.nin]) <= set("?lifd") for loop in function.types)
        is_known = function in UFUNCS.values() or has_silent_loop(function)
        return UFUNC if has_loop and is_known else LISTED
    entry = library.look_up(function)
    # Every ufunc has the general rule, which declines one that has a core signature.
    has_rule = id(function) in RULES if isinstance(function, np.ufunc) else entry.rule
    if has_rule or Same(function) in BY_LIBRARY_CALL:
        return GENERATED
    if entry.purity is None:
        return OPAQUE
    return WRITING if entry.purity.writes else LISTED


def public_functions(owner: Any) -> Iterator[tuple[str, Any]]:
    """The functions of a module, or the methods of a class, by name."""
    members = vars(owner)
    for name in sorted(members.get("__all__", members)):
        member = members.get(name)
        is_function = callable(member) and not isinstance(member, type)
        if is_function and not name.startswith("_") and name != "test":
            yield name, member


def forms() -> dict[str, dict[str, str]]:
    """The form of each function, by the name of its module or class and then by its own."""
    titles = [n for n in MODULES if MODULES[n].only is None or n.startswith("scipy.")]
    owners = {title: importlib.import_module(title) for title in titles}
    return {
        title: {
            name: form_of(function)
            for name, function in public_functions(owner)
            if title not in titles or name in (MODULES[title].only or [name])
        }
        for title, owner in sorted({**owners, **_OTHER_OWNERS}.items())
    }


def versions() -> str:
    packages = {"NumPy": np, "SciPy": importlib.import_module("scipy")}
    return " and ".join(f"{name} {module.__version__}" for name, module in packages.items())


def page() -> str:
    sections = [_INTRODUCTION.format(versions=versions())]
    for title, functions in forms().items():
        rows = [
            f"| {form} | {' '.join(names)} |\n"
            for form in (GENERATED, UFUNC, LISTED, WRITING, OPAQUE)
            if (names := [f"`{name}`" for name, found in functions.items() if found == form])
        ]
        sections.append(f"## `{title}`\n\n| Form | Functions |\n|---|---|\n{''.join(rows)}")
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
