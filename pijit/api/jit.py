"""The decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, overload

from pijit.driver.function import Jit, P, R, decorate
from pijit.driver.options import DeclaredShape, Options


def _decorate(target: Any, options: Options) -> Any:
    if options.parallel is None:
        return decorate(Jit, target, options)
    from pijit.sharding.function import Sharded

    return decorate(Sharded, target, options)


@overload
def jit(
    function: Callable[P, R],
    /,
    fullgraph: bool = ...,
    shapes: Mapping[str, DeclaredShape] | None = ...,
    dynamic: bool | None = ...,
    parallel: Any = ...,
    reassociate: bool = ...,
) -> Jit[P, R]: ...
@overload
def jit(
    *,
    fullgraph: bool = ...,
    shapes: Mapping[str, DeclaredShape] | None = ...,
    dynamic: bool | None = ...,
    parallel: Any = ...,
    reassociate: bool = ...,
) -> Callable[[Callable[P, R]], Jit[P, R]]: ...
def jit(
    function: Any = None,
    /,
    fullgraph: bool = False,
    shapes: Mapping[str, DeclaredShape] | None = None,
    dynamic: bool | None = None,
    parallel: Any = None,
    reassociate: bool = False,
) -> Any:
    """Compile a function on its first call, and change nothing else about it.

    With `fullgraph`, a call that would run Python that was not compiled raises GraphBreakError.
    `shapes` declares the sizes of array parameters. `dynamic` makes sizes symbols always (True),
    never (False), or once they change (None). `parallel` shards the function. With
    `reassociate`, a written sum may be taken in another order, the same on every run.
    """
    options = Options(fullgraph, shapes, dynamic, parallel, reassociate)
    if function is None:
        return functools.partial(_decorate, options=options)
    return _decorate(function, options)
