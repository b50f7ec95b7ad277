"""Which Python functions may be compiled, whether inlined or as units of their own.

Where code is installed says nothing: a pure-Python package is treated like the user's script. What
matters is whether its Python does the work. The standard library, and any package that ships
extension modules, keeps its hot code in C. Its Python mostly checks arguments, takes locks and
dispatches, which is costly to compile and gains nothing. So there only a function that is mostly
arithmetic is compiled:

    colorsys.rgb_to_hsv, statistics.NormalDist.cdf      compiled
    logging.Logger.info, re.match, copy.deepcopy        called

The answer is only about cost, since capture checks for itself what is safe. It depends on the code
and the package's files alone, so it is the same in every process.
"""

from __future__ import annotations

import functools
import opcode
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType
from typing import Any

# Capture has rules for these packages' functions and objects, or they are pijit's own machinery.
_NEVER_COMPILED = frozenset({"numpy", "scipy", "pandas", "xarray", "pijit", "llvmlite"})
# Compiling these methods of `random.Random` follows each Python's own algorithms, draw for draw.
_DRAWS = frozenset(
    """uniform triangular randint randrange _randbelow_with_getrandbits choice shuffle gauss
    normalvariate lognormvariate expovariate gammavariate betavariate paretovariate weibullvariate
    vonmisesvariate sample choices""".split()  # noqa: SIM905
)
# The loops in SciPy's Python that call the program back, by module and qualified name.
_DRIVERS = {
    "scipy.integrate._ivp.rk": (
        "rk_step",
        "._step_impl",
        "._estimate_error",
        "._estimate_error_norm",
    ),
    "scipy.integrate._ivp.base": (".fun", ".fun_wrapped", ".fun_single"),
    "scipy.integrate._ivp.ivp": ("solve_ivp.<locals>.fun",),
    "scipy.integrate._ivp.common": ("norm",),
    "scipy.optimize._zeros_py": (".f_raise",),
    "scipy.optimize._minpack_py": (".func_wrapped",),
}
_STANDARD_FILES = (os.path.dirname(opcode.__file__) + os.sep, "<frozen ")

_BINARY_OP = opcode.opmap["BINARY_OP"]
# Its arguments for `// @ * ** - /`, and for the same in place. Text has `+` and `%` too.
_ARITHMETIC = frozenset(kind + in_place for kind in (2, 4, 5, 8, 10, 11) for in_place in (0, 13))
_NAMES_PER_OPERATION = 2


def _package_of(table: dict[str, Any]) -> str:
    return str(table.get("__name__")).partition(".")[0]


@functools.cache
def _has_extension(folder: str) -> bool:
    """Whether a package's folder, or that of a package inside it, holds an extension module."""
    try:
        names = os.listdir(folder)
    except OSError:
        return False
    if any(name.endswith(tuple(EXTENSION_SUFFIXES)) for name in names):
        return True
    inner = (folder + os.sep + name for name in names if name.isidentifier())
    return "__init__.py" in names and any(map(_has_extension, inner))


def _works_in_c(package: str, code: CodeType) -> bool:
    # A user's module may have the name of a standard one.
    if package in sys.stdlib_module_names and code.co_filename.startswith(_STANDARD_FILES):
        return True
    folders = getattr(sys.modules.get(package), "__dict__", {}).get("__path__")
    return type(folders) is list and any(map(_has_extension, folders))


def _is_mostly_arithmetic(code: CodeType) -> bool:
    """Its operations are set against the globals and attributes that it names."""
    steps = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    count = sum(name == _BINARY_OP and argument in _ARITHMETIC for name, argument in steps)
    return count > 0 and count * _NAMES_PER_OPERATION >= len(code.co_names)


def is_driver(function: FunctionType) -> bool:
    """Whether it is a part of SciPy that is compiled together with the callback that it calls."""
    endings = _DRIVERS.get(str(function.__globals__.get("__name__")), ())
    return function.__code__.co_qualname.endswith(endings)


def is_compilable(function: FunctionType, home: dict[str, Any] | None = None) -> bool:
    """`home` is the globals of the decorated function. All of its package may be compiled."""
    table, code = function.__globals__, function.__code__
    package = _package_of(table)
    if table is home:
        return True
    if package in _NEVER_COMPILED:
        return is_driver(function)
    if not _works_in_c(package, code) or (home is not None and package == _package_of(home)):
        return True
    return code.co_name in _DRAWS if package == "random" else _is_mostly_arithmetic(code)
