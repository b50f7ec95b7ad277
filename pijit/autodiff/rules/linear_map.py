"""Linear functions that run in Python, each with its adjoint."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pijit.ir.graph import Value
from pijit.ir.ops.table import static
from pijit.ir.terms import Emitter, Term
from pijit.ir.types import DType, fresh
from pijit.records import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LinearMap:
    """`apply` and `adjoint` each take an array, and the shape that their result must have.

    After those come `given` objects that only a run can supply, such as a sparse matrix.
    """

    apply: Callable[..., Any]
    adjoint: Callable[..., Any]
    dtype: DType
    source_dtype: DType
    given: int = 0
    failure: str = "a step of the derivative failed"

    def __call__(self, array: Any, *rest: Any) -> Any:
        result = self.apply(array, tuple(map(int, rest[self.given :])), *rest[: self.given])
        return np.array(result if self.dtype.kind == "c" else result.real, self.dtype, order="C")

    def transposed(self) -> LinearMap:
        swapped = replace(self, apply=self.adjoint, adjoint=self.apply)
        return replace(swapped, dtype=self.source_dtype, source_dtype=self.dtype)

    def emit(
        self, emitter: Emitter, array: Term, sizes: list[Value], given: Sequence[Value]
    ) -> Term:
        type = fresh(self.dtype, [*map(static, sizes)])
        operands = map(emitter.boxed, (self, array, *given, *sizes))
        result = emitter.value("call_pure", *operands, exit=emitter.failure(self.failure))
        return emitter.unboxed(result, type)
