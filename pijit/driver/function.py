"""The callable that `jit` gives, which behaves as the function that it wraps."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from pijit import settings
from pijit.driver.journal import Journal, Stats
from pijit.driver.options import Options
from pijit.errors import Location
from pijit.runtime import _native, threads

if TYPE_CHECKING:
    from pijit.driver.dispatcher import Dispatcher
    from pijit.driver.policy import Policy

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")

# With these, `inspect` takes the callable for the function: a coroutine function stays one.
_FORWARDED = "__code__ __defaults__ __kwdefaults__ __globals__ __closure__ __builtins__"
# A class statement wraps these by itself, but only if they are real functions.
_IMPLICIT_WRAPPERS: dict[str, Callable[[Any], Any]] = {
    "__init_subclass__": classmethod,
    "__class_getitem__": classmethod,
    "__new__": staticmethod,
}

# Each is shown every function as it is decorated, so that a whole script can be explained.
on_decorated: list[Callable[[Jit[..., Any]], None]] = []


def _forward(name: str) -> property:
    return property(
        lambda self: getattr(self.__wrapped__, name),
        lambda self, value: setattr(self.__wrapped__, name, value),
    )


class Jit(_native.CallTable, Generic[P, R]):
    """A decorated function. The call itself is the base class's, in C."""

    # Kept out of `__dict__`, which `functools.wraps` copies.
    __slots__ = ("_dispatcher", "_journal", "_options")

    __wrapped__: Any
    __qualname__: str
    # Newer Pythons evaluate annotations on demand, so `update_wrapper` does not copy them.
    locals()["__annotations__"] = _forward("__annotations__")

    def __init__(self, function: types.FunctionType, options: Options) -> None:
        options.check_names(function)
        super().__init__(function, _miss)
        self.__wrapped__ = function
        functools.update_wrapper(self, function)
        vars(self).pop("_twin", None)  # that of a decorated function which this one wraps
        self._options, self._journal = options, Journal()
        self._dispatcher: Dispatcher | None = None
        where = Location.at_start_of(function.__code__)
        self.on_noisy_call = functools.partial(
            self._journal.note_obstacle, where, options.fullgraph
        )
        self.runs_in_cpython, self.runs_under_tracers = settings.disabled(), settings.strict()
        settings.start_logging()
        threads.join_threadpoolctl()
        for listener in on_decorated:
            listener(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `inspect.isfunction` true, which is how mocks and class decorators find methods.

        Cloudpickle and its vendored copies are told the truth: they would rebuild a function from
        its code, undecorated, without asking `__reduce__`.
        """
        asker = sys._getframe().f_back
        is_pickler = asker and "cloudpickle" in str(asker.f_globals.get("__name__"))
        return type(self) if is_pickler else types.FunctionType

    def __set_name__(self, owner: type, name: str) -> None:
        if name in _IMPLICIT_WRAPPERS and vars(owner).get(name) is self:
            type.__setattr__(owner, name, _IMPLICIT_WRAPPERS[name](self))

    @property
    def inlinable(self) -> bool:
        """Whether a decorated caller may compile this function as part of itself."""
        return not (self._options.shapes or self._options.parallel)

    def stats(self) -> Stats:
        return self._journal.snapshot()

    def _get_dispatcher(self) -> Dispatcher:
        # Imported late, so that PIJIT_DISABLE spares the time.
        from pijit.driver.dispatcher import Dispatcher

        if self._dispatcher is None:
            self._dispatcher = Dispatcher(self._make_policy())
        return self._dispatcher

    def _make_policy(self) -> Policy:
        from pijit.driver.policy import Policy

        return Policy(self._options, self._journal)

    def __del__(self) -> None:
        if dispatcher := getattr(self, "_dispatcher", None):
            dispatcher.close(self)

    def __repr__(self) -> str:
        return f"<pijit.jit of {self.__wrapped__!r}>"

    @functools.cached_property
    def _twin(self) -> types.FunctionType:
        """A copy of the plain function, which `pickle` can find by its name."""
        plain = self.__wrapped__
        twin = types.FunctionType(plain.__code__, plain.__globals__, closure=plain.__closure__)
        twin.__defaults__, twin.__kwdefaults__ = plain.__defaults__, plain.__kwdefaults__
        twin.__module__, twin.__qualname__ = self.__module__, f"{self.__qualname__}._twin"
        return twin

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function pickles, or else as the plain function and the options."""
        cls = type(self)
        if _named(self.__module__, self.__qualname__) is self:
            # The workers of joblib and Dask have no script, and are sent its functions by value.
            is_in_script = self.__module__ == "__main__"
            return (
                (_from_twin, (cls, self._twin, self._options))
                if is_in_script
                else self.__qualname__
            )
        # A callable that is no function has been wrapped in one of this module's.
        is_wrapped = self.__wrapped__.__globals__ is globals()
        target = self.__wrapped__.__wrapped__ if is_wrapped else self.__wrapped__
        return decorate, (cls, target, self._options)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __copy__(self) -> Self:
        return self

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: Jit[Concatenate[S, Q], R], instance: S, owner: type | None = None
        ) -> Jit[Q, R]: ...
        def __get__(self, instance: Any, owner: type | None = None) -> Any: ...


def _miss(function: Jit[..., Any], arguments: tuple[Any, ...]) -> bool:
    from pijit.bytecode.start import Start

    return function._get_dispatcher().miss(function, Start.of(function.__wrapped__), arguments)


def _named(module: str, qualified_name: str) -> Any:
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _from_twin(cls: type[Jit[..., Any]], twin: types.FunctionType, options: Options) -> Any:
    name = twin.__qualname__.removesuffix("._twin")
    if _named(twin.__module__, f"{name}._twin") is twin:
        return _named(twin.__module__, name)
    twin.__qualname__ = name
    return cls(twin, options)


for _name in _FORWARDED.split():
    setattr(Jit, _name, _forward(_name))


def decorate(cls: type[Jit[..., Any]], target: Any, options: Options) -> Any:
    if isinstance(target, Jit):
        target = target.__wrapped__
    if isinstance(target, types.FunctionType):
        return cls(target, options)
    if isinstance(target, types.MethodType):
        return types.MethodType(decorate(cls, target.__func__, options), target.__self__)
    if isinstance(target, staticmethod | classmethod):
        return type(target)(decorate(cls, target.__func__, options))
    if not callable(target):
        raise TypeError(f"pijit.jit needs a function, not {type(target).__name__}")

    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    return cls(functools.wraps(target, updated=())(call), options)  # type: ignore[arg-type]
