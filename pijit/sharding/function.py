"""The callable that `jit` gives when it is asked to shard."""

from __future__ import annotations

import contextlib
import functools
import inspect
from dataclasses import replace
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from pijit import settings
from pijit.bytecode.decode import decode
from pijit.driver.function import Jit
from pijit.driver.journal import Event
from pijit.driver.options import Options
from pijit.driver.variants import Variant
from pijit.errors import CompilerError, Error, GraphBreakError, Location, Reason, ShardingError
from pijit.profiling.learning import HOT_EXITS
from pijit.profiling.profile import Expectation
from pijit.runtime import _native
from pijit.runtime.conditions import Condition
from pijit.sharding.arguments import is_chunked, split_arguments
from pijit.sharding.calls import Call, Driver, Undriven, input_nodes
from pijit.sharding.graph.functionalise import phantom
from pijit.sharding.graph.nodes import Node
from pijit.sharding.graph.partial_eval import Left
from pijit.sharding.graph.trace import Indivisible
from pijit.sharding.options import Parallel
from pijit.sharding.plan.tasks import Plan
from pijit.sharding.plan.traffic import Exchange
from pijit.sharding.policy import Program, Variants
from pijit.sharding.run.threads import Threads
from pijit.sharding.run.worker import CheckFailed

if TYPE_CHECKING:
    from pijit.sharding.run.cluster import Cluster

# A call that cannot go on in shards is run in one piece, if its chunks are no larger than this.
_MOST_GATHERED = 1 << 28
_MOST_ATTEMPTS = 20
# What a failed check stands for, by its op or else its reason, where the call cannot be run again.
_ERRORS: dict[str, type[Exception]] = {
    "linalg": np.linalg.LinAlgError,
    "BOUNDS": IndexError,
    "ZERO_DIVISION": ZeroDivisionError,
    "SHAPE": ValueError,
    "OVERFLOW": OverflowError,
}


class Sharded(Jit[..., Any]):
    def __init__(self, function: FunctionType, options: Options) -> None:
        parallel = options.parallel
        if not isinstance(parallel, Parallel):
            raise TypeError(f"parallel must be a pijit.Parallel or None, not {parallel!r}")
        super().__init__(function, options)
        self._variants = Variants(function, self._journal, is_chunked=False)
        self._chunked_variants = Variants(function, self._journal, is_chunked=True)
        unsharded = Options(options.fullgraph, None, options.dynamic, None, options.reassociate)
        self._whole: Jit[..., Any] = Jit(function, unsharded)
        names = _signature(function).parameters
        for name in parallel.strategy or ():
            if name not in names:
                raise ShardingError(
                    f"the strategy names {name!r}, which is not a parameter of"
                    f" {function.__name__} ({', '.join(names) or 'it has none'})"
                )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Arguments that do not fit are for the function itself to report.
        if not self.runs_in_cpython and _fits(self.__wrapped__, args, kwargs):
            request = _Request(self, args, kwargs)
            if request.chunked or _is_quiet():
                return request.run()
            self._journal.note(Event(Reason.INDIVISIBLE, request.where, _NOT_QUIET))
            return self._whole(*args, **kwargs)
        return self.__wrapped__(*args, **kwargs)


def _fits(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


_NOT_QUIET = "a floating-point error could raise or call back, or rounding is not to nearest"


def _is_quiet() -> bool:
    return not _native.error_mode() and Condition.SPECIAL_ERRORS_IGNORED.holds()


def plan(function: Sharded, /, *args: Any, **kwargs: Any) -> Plan:
    """The exchanges and segments of this call. Only what its control flow needs is computed."""
    return _Request(function, args, kwargs).describe()


def describe(function: Sharded, args: tuple[Any, ...]) -> list[Exchange]:
    return plan(function, *args).exchanges


class _Request:
    """One call's arguments, with a placeholder for each dask.array, and the devices that it has."""

    def __init__(self, owner: Sharded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.owner, self.args, self.kwargs = owner, args, kwargs
        self.function, self.journal = owner.__wrapped__, owner._journal
        code, parallel = self.function.__code__, owner._options.parallel
        self.where = Location.at_start_of(code)
        given = {id(value): value for value in (*args, *kwargs.values()) if is_chunked(value)}
        self.variants = owner._chunked_variants if given else owner._variants
        self.cluster: Cluster | None = None
        if given or parallel.client is not None:
            from pijit.sharding.run import cluster

            self.cluster = cluster.Cluster(cluster.find_client(parallel.client), parallel.stages)
        available = self.cluster.devices if self.cluster else settings.device_count()
        devices = parallel.devices or available
        if devices < parallel.stages:
            raise ShardingError(f"{parallel.stages} stages need more devices than {devices}")
        self.driver: Driver = self.cluster or Threads(devices, parallel.stages, self.journal)
        named = _bound(_signature(self.function), args, kwargs)
        nameless = given.keys() - set(map(id, named.values()))
        named |= {f"*{n}": array for n, array in enumerate(given.values()) if id(array) in nameless}
        self.splits = split_arguments(owner._options, named, devices // parallel.stages)
        placeholders = {key: phantom(a.dtype, a.shape) for key, a in given.items()}
        self.chunked = {id(placeholders[key]): array for key, array in given.items()}
        frame = _bound(
            inspect.signature(self.function, follow_wrapped=False),
            tuple(placeholders.get(id(value), value) for value in args),
            {name: placeholders.get(id(value), value) for name, value in kwargs.items()},
        )
        self.frame = tuple(frame[name] for name in decode(code).parameters)

    def _call(self, program: Program, inputs: Any, axis: int, driver: Driver | None) -> Call:
        nodes = input_nodes(program, inputs, self.splits, self.chunked, self.cluster, axis)
        results = self.cluster if self.chunked else None
        return Call(program, nodes, self.splits, driver, results, self.cluster is None)

    def _choose_axis(self, program: Program, inputs: Any) -> int:
        """The axis of the largest array whose split moves the fewest bytes, outermost first."""
        arrays = [value for value in inputs if type(value) is np.ndarray]
        if self.splits.grids or not arrays:
            return 0
        largest = max(arrays, key=lambda array: array.nbytes)
        axes = sorted(range(largest.ndim), key=lambda axis: -abs(largest.strides[axis]))
        axes = [a for a in axes if largest.shape[a] >= self.splits.devices] or axes[:1] or [0]
        best, least = axes[0], float("inf")
        for axis in axes if len(axes) > 1 else ():
            call = self._call(program, inputs, axis, None)
            try:
                with contextlib.suppress(Undriven, Left), np.errstate(all="ignore"):
                    call.prepare()
            except (Indivisible, ShardingError):
                continue
            moved = sum(each.nbytes for each in call.plan.exchanges if each.kind != "stage")
            if moved < least - largest.nbytes / 4:
                best, least = axis, moved
            if least <= largest.nbytes / 4:
                break
        return best

    def _prepared(self) -> tuple[Call, Node]:
        for _ in range(_MOST_ATTEMPTS):
            variant, inputs = self.variants.find(self.splits.options, self.frame)
            program = variant.executable
            if program.indivisible:
                raise Indivisible(program.indivisible)
            if program.axis is None:
                program.axis = self._choose_axis(program, inputs)
            call = self._call(program, inputs, program.axis, self.driver)
            try:
                return call, call.prepare()
            except Indivisible as stop:
                program.indivisible = None if self.chunked else str(stop)
                raise
            except Left as left:
                call.resolve([])
                if not self._learn(variant, left, call):
                    raise
                self.variants.dispatcher.variants.drop(variant, None)
        raise Indivisible("the types of its values keep changing")

    def _learn(self, variant: Variant, left: Left, call: Call) -> bool:
        """Whether the exit was a speculation, which the next capture will do without."""
        exit, dispatcher = left.op.exit, self.variants.dispatcher
        assert exit
        learn = functools.partial(dispatcher.policy.learn, dispatcher.profile, variant.artifact)
        if isinstance(exit.site, Expectation):
            if not isinstance(left.last, Node):
                return False
            call.resolve([left.last])
            return learn(exit, (left.last.value,), 1)
        if exit.reason.is_break:
            dispatcher.policy.report(Event(exit.reason, exit.where, exit.detail))
        is_speculation = exit.reason in (Reason.SHAPE, Reason.HOISTED)
        return is_speculation and learn(exit, (), HOT_EXITS)

    def run(self) -> Any:
        try:
            call, returned = self._prepared()
            return call.finish(returned)
        except (Left, CheckFailed, Indivisible) as stop:
            event, error = self._explain(stop)
        except Exception as fault:
            # In this process, with only NumPy arrays, the plain function has the last word.
            is_users = isinstance(fault, Error) and not isinstance(fault, CompilerError)
            if is_users or self.cluster or settings.strict():
                raise
            settings.log.debug("compiler fault", exc_info=True)
            event = Event(Reason.FAULT, self.where, f"{type(fault).__name__}: {fault}")
            if self.owner._options.fullgraph:
                raise GraphBreakError(str(event)) from fault
            error = ShardingError
        self.journal.note(event)
        return self._in_one_piece(event, error)

    def describe(self) -> Plan:
        try:
            return self._prepared()[0].plan
        except (Left, CheckFailed, Indivisible) as stop:
            event, _ = self._explain(stop)
        whole = Plan(1, (), {})
        nbytes = sum(value.nbytes for value in self.frame if type(value) is np.ndarray)
        detail = f"the call runs in one piece: {event.detail or event.reason.cause}"
        whole.exchanges.append(Exchange("gather", nbytes, detail, event.where))
        return whole

    def _explain(self, stop: Exception) -> tuple[Event, type[Exception]]:
        if isinstance(stop, Indivisible):
            return Event(Reason.INDIVISIBLE, self.where, str(stop)), ShardingError
        if isinstance(stop, Left):
            assert stop.op.exit
            exit, name = stop.op.exit, stop.op.name
            event = Event(exit.reason, exit.where, exit.detail)
        else:
            reason, line, name = stop.args
            event = Event(Reason[reason], replace(self.where, line=line))
        return event, _ERRORS.get(name) or _ERRORS.get(event.reason.name, ShardingError)

    def _in_one_piece(self, event: Event, error: type[Exception]) -> Any:
        """Nothing has been written yet, so the call can start again, and raise what NumPy would."""
        function = self.owner._whole if event.reason is Reason.INDIVISIBLE else self.function
        if not self.chunked:
            return function(*self.args, **self.kwargs)
        assert self.cluster
        nbytes = sum(array.nbytes for array in self.chunked.values())
        if nbytes > _MOST_GATHERED:
            detail = f" ({event.detail})" if event.detail else ""
            raise error(
                f"{event.where}: {event.reason.cause}{detail}, and {nbytes:,} bytes of chunks are"
                f" too many to run {self.where.function} again in one piece"
            )
        return self._wrapped(self.cluster.in_one_task(function, self.args, self.kwargs))

    def _wrapped(self, result: Any) -> Any:
        if type(result) in (tuple, list):
            return type(result)(map(self._wrapped, result))
        if type(result) is dict:
            return {key: self._wrapped(value) for key, value in result.items()}
        if isinstance(result, tuple) and hasattr(result, "_make"):
            return result._make(map(self._wrapped, result))
        assert self.cluster
        return self.cluster.wrap(result) if isinstance(result, np.ndarray | np.generic) else result


def _signature(function: FunctionType) -> inspect.Signature:
    """A wrapper that takes starred arguments goes by the parameters of what it wraps."""
    if function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        with contextlib.suppress(ValueError):  # some builtins tell of none
            return inspect.signature(function)
    return inspect.signature(function, follow_wrapped=False)


def _bound(signature: inspect.Signature, args: Any, kwargs: Any) -> dict[str, Any]:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)
