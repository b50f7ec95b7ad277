"""What only some native code needs of the process, beside what its guards test.

A condition is tested on entry, after opaque Python and at each poll. While it is false, CPython
runs the code, and the journal is told. All code needs rounding to nearest. `front.h` has the
same numbers.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Mapping

from pijit.abi import ErrorMode
from pijit.errors import Reason
from pijit.runtime import _native

_FFT_DOMAIN = "numpy.scipy.fft"


class Condition(enum.IntFlag):
    # A kernel cannot stop for an exception that the loop of a `scipy.special` ufunc has set, its
    # threads have error states of their own, and an inlined routine reports nothing.
    SPECIAL_ERRORS_IGNORED = 1
    # An allocation that fails in native code passes the function's handlers. With no limit on the
    # process, only a huge one can fail, and `capture/allocation_check.py` leaves those to CPython.
    MEMORY_UNLIMITED = 2
    # Another backend of `scipy.fft` may run any code, so its calls cannot be repeated or dropped.
    FFT_BACKEND_IS_OWN = 4

    def holds(self) -> bool:
        return _native.conditions_hold(self)


def is_fft_backend_own() -> bool:
    """Whether `scipy.fft` would compute by itself. A SciPy that will not say is taken not to."""
    if "scipy.fft" not in sys.modules:
        return True
    try:
        shared, local, _ = sys.modules["scipy._lib.uarray"].get_state()._pickle()
        (backend, *_), registered, _ = shared[_FFT_DOMAIN]
        is_own = backend is sys.modules["scipy.fft._backend"]._ScipyBackend
        return is_own and not (registered or any(local.get(_FFT_DOMAIN, ())))
    except (AttributeError, LookupError, TypeError, ValueError):
        return False


def error_mode() -> ErrorMode:
    return ErrorMode(_native.error_mode())


def mode_set_by(actions: Mapping[str, object]) -> ErrorMode:
    """What these arguments of `np.errstate` add to the error mode, as far as they are known."""
    mode = ErrorMode.QUIET
    for kind in ("divide", "over", "under", "invalid"):
        action = actions.get(kind) or actions.get("all")
        if type(action) is not str or action == "ignore":
            continue
        if kind == "under":
            mode |= ErrorMode.TRAPS | ErrorMode.UNDERFLOW
        if action != "warn":
            mode |= ErrorMode.TRAPS if action == "raise" else ErrorMode.TRAPS | ErrorMode.CALLBACKS
    return mode


def obstacle() -> tuple[Reason, str]:
    """Why a call whose guards hold is left to CPython, as a reason and its detail."""
    if not Condition(0).holds():
        return Reason.SETTING, "the processor does not round to nearest"
    if not Condition.SPECIAL_ERRORS_IGNORED.holds():
        return Reason.SETTING, "scipy.special.errstate does not ignore every error"
    if not is_fft_backend_own():
        return Reason.SETTING, "scipy.fft has been given another backend"
    return Reason.SETTING, "memory is limited, and the function allocates inside `try` or `with`"
