"""LLVM for every elementwise op, on scalars and on vectors. `lanes` says how values look.

An op is given by its IR name and attributes, its operands (all with the same lanes: splat scalars
first) and their dtypes. No op traps or gives poison, whatever its lanes hold. Any op may open new
basic blocks, so read `builder.block` afterwards.

- `emit_checked(function, name, attrs, operands, dtypes) -> (value, failed)` is for a scalar op with
  errors="exit". The caller takes the exit when the `i1` is true.
- `watch = ErrorWatch(function, lanes=None, mask=None)`, then
  `watch.emit(name, attrs, operands, dtypes) -> value` for each op with errors="ignore" or "warn".
  `watch.flush()` emits one test for all the ops since the last flush, and a cold path that gives
  their kinds to `function.note_fp`; it emits nothing if none can warn. Flush before leaving the
  straight-line code that holds the ops, and before the kinds are reported.
"""

from pijit.codegen.math.ops import ErrorWatch, emit_checked

__all__ = ["ErrorWatch", "emit_checked"]
