"""Which NumPy is installed, and whether the rules have been tested against it.

A rule restates what a NumPy function does, and any release may change that. So under a release
newer than `NEWEST_TESTED`, functions and methods are left to NumPy itself. Operators, subscripts
and calls of ufuncs keep their generated forms, since NumPy is asked for their dtypes.
"""

from __future__ import annotations

import numpy

from pijit import settings
from pijit.library.protocol import Context

NEWEST_TESTED = (2, 6)

_VERSION = numpy.lib.NumpyVersion(numpy.__version__)
NUMPY_RELEASE = (_VERSION.major, _VERSION.minor)


def is_tested() -> bool:
    return NUMPY_RELEASE <= NEWEST_TESTED or settings.trusts_numpy()


def may_generate_functions(context: Context) -> bool:
    """A call that is left to NumPy has no derivative, so inside one the rules always apply."""
    return is_tested() or context.is_differentiating
