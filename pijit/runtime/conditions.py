"""What only some native code needs of the process, beside what its guards test.

A condition is tested on entry, after opaque Python and at each poll. While it is false, CPython
runs the code. `front.h` has the same numbers.
"""

from __future__ import annotations

import enum

from pijit.errors import Reason
from pijit.runtime import _native


class Condition(enum.IntFlag):
    # A kernel cannot stop for an exception that the loop of a `scipy.special` ufunc has set, its
    # threads have error states of their own, and an inlined routine reports nothing.
    SPECIAL_ERRORS_IGNORED = 1
    # An allocation that fails in native code passes the function's handlers. With no limit on the
    # process, only a huge one can fail, and `capture/room.py` leaves those to CPython.
    MEMORY_UNLIMITED = 2

    def holds(self) -> bool:
        return _native.conditions_hold(self)


def obstacle() -> tuple[Reason, str]:
    """Why a call whose guards hold is left to CPython, as a reason and its detail."""
    if not _native.fp_quiet():
        return Reason.ERRSTATE, ""
    if not Condition.SPECIAL_ERRORS_IGNORED.holds():
        return Reason.ERRSTATE, "scipy.special.errstate does not ignore every error"
    return Reason.MEMORY, "memory is limited, and the function allocates inside `try` or `with`"
