"""Questions about operands that their types answer at capture."""

from __future__ import annotations

from typing import Any

from pijit.library.coercion import as_array, as_dtype, is_number, only_if
from pijit.library.composite.shared import promoted
from pijit.library.operand_types import Tensor
from pijit.library.protocol import Context
from pijit.library.registry import rule
from pijit.library.unpatched_numpy import np


@rule(np.iscomplexobj)
def iscomplexobj(context: Context, x: Any) -> bool:
    return as_array(context, x).dtype.kind == "c"


@rule(np.isrealobj)
def isrealobj(context: Context, x: Any) -> bool:
    return not iscomplexobj(context, x)


@rule(np.result_type)
def result_type(context: Context, *operands: Any) -> Any:
    only_if(operands, "no operands")
    typed = [x if isinstance(x, Tensor) or is_number(x) else as_dtype(x).type(0) for x in operands]
    return promoted(context, *typed)
