"""The op with which a pass asks at run time what it cannot prove: that two arrays lie apart."""

from __future__ import annotations

import numpy as np

from pijit.ir.ops.table import Row, define, gives
from pijit.ir.types import BOOL

# Whether the spans of memory meet. It may be true of an empty array, but never misses an overlap.
define(Row("overlaps", gives(BOOL), lambda a, b: np.bool_(np.may_share_memory(a, b))))
