"""The C extension."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

# The addresses of the functions that generated code calls, by name.
symbols: dict[str, int]

GuardStep: TypeAlias = tuple[str, int, tuple[int, ...], tuple[Any, ...], tuple[int, ...]]

class Executable:
    def __init__(
        self, entry: int, input_count: int, objects: tuple[Any, ...], code: object, /
    ) -> None: ...
    def __call__(self, *inputs: Any) -> Any: ...

class Exit:
    number: int
    values: tuple[Any, ...]
    error: BaseException | None

class Guards:
    def __init__(self, *tables: tuple[Any, ...]) -> None: ...
    def inputs(self, arguments: tuple[Any, ...], /) -> tuple[Any, ...] | None: ...
    def first_failure(self, arguments: tuple[Any, ...], /) -> int | None: ...

class Continue:
    callable: Callable[..., Any]
    args: tuple[Any, ...]
    def __init__(self, callable: Callable[..., Any], args: tuple[Any, ...], /) -> None: ...

class _Variants:
    plain: bool
    strict: bool
    noisy: Callable[[], object] | None
    def add(
        self, guards: Guards, executable: Executable | None, on_exit: Callable[..., Any] | None, /
    ) -> None: ...
    def remove(self, guards: Guards, /) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class Dispatcher(_Variants):
    def __init__(
        self, function: Callable[..., Any], miss: Callable[[tuple[Any, ...]], bool], /
    ) -> None: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Any: ...

class Entry(_Variants):
    fallback: Callable[..., Any]
    def __init__(self, miss: Callable[[tuple[Any, ...]], bool], /) -> None: ...

def frames_left() -> int: ...
def fp_quiet() -> bool: ...
def throw(error: BaseException, /) -> NoReturn: ...
def trampoline(callable: Callable[..., Any], /, *args: Any) -> Any: ...
