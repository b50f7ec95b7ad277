"""The PIJIT_* environment variables, read when they are needed."""

from __future__ import annotations

import contextlib
import enum
import functools
import math
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from pijit.errors import Error


class _Log:
    """The logger `pijit`. Until something has imported `logging`, which is slow, no one listens."""

    def __getattr__(self, level: str) -> Any:
        if level != "warning" and "logging" not in sys.modules:
            return lambda *arguments, **named: None
        import logging

        return getattr(logging.getLogger("pijit"), level)


log = _Log()

# Set through threadpoolctl, and then it overrides PIJIT_NUM_THREADS.
thread_limit: int | None = None


def setting(name: str) -> str:
    """Without the white space that a file of variables may leave, such as a carriage return."""
    return os.environ.get(name, "").strip()


def _flag(name: str) -> bool:
    return setting(name).lower() not in ("", "0", "false", "no", "off")


def disabled() -> bool:
    return _flag("PIJIT_DISABLE")


def strict() -> bool:
    return _flag("PIJIT_STRICT")


def trusts_numpy() -> bool:
    return _flag("PIJIT_TRUST_NUMPY")


class Optimisation(enum.Enum):
    """An optional step of the compiler. `PIJIT_SKIP=licm,time_tiling` leaves those two out."""

    # In capture
    STRUCTS = enum.auto()

    # In `passes`
    CHECK_ELIMINATION = enum.auto()
    INDUCTION_MERGING = enum.auto()
    LICM = enum.auto()
    LOOP_PREDICATION = enum.auto()
    MATVEC_BATCHING = enum.auto()
    MODULAR_INTS = enum.auto()
    MODULAR_PRODUCTS = enum.auto()
    OUTLINING = enum.auto()
    RELEASE_ELIMINATION = enum.auto()
    SAFEPOINT_ELIMINATION = enum.auto()
    SHORT_AXIS_VERSIONING = enum.auto()
    STORE_FUSION = enum.auto()
    VECTORISER = enum.auto()

    # In fusion
    COPY_ELISION = enum.auto()
    EDGE_COPIES = enum.auto()
    IN_PLACE_STENCILS = enum.auto()
    LOOP_FUSION = enum.auto()
    MASK_PREDICATION = enum.auto()
    PRODUCER_FUSION = enum.auto()
    REMATERIALISATION = enum.auto()
    SHORT_AXIS_UNROLLING = enum.auto()
    STACKED_MATMUL = enum.auto()
    STORE_BLENDING = enum.auto()
    TILE_FUSION = enum.auto()
    TIME_SKEWING = enum.auto()
    TIME_TILING = enum.auto()

    # In `codegen`
    BORROWED_ITEMS = enum.auto()
    EARLY_EXIT = enum.auto()
    INTERLEAVED_ACCESSES = enum.auto()
    LLVM_LOOP_PASSES = enum.auto()
    LOOP_COLLAPSING = enum.auto()
    LOOP_THREADING = enum.auto()
    MASK_SKIPPING = enum.auto()
    PREFETCHING = enum.auto()
    SHORT_KERNEL_VERSIONING = enum.auto()
    STACK_ARRAYS = enum.auto()
    STORE_ALIGNMENT = enum.auto()
    UNROLL_AND_JAM = enum.auto()
    VECTOR_UNROLLING = enum.auto()

    @property
    def is_on(self) -> bool:
        return self not in _optimisations_in(setting("PIJIT_SKIP"))


@functools.cache
def _optimisations_in(text: str) -> frozenset[Optimisation]:
    known = {member.name.lower(): member for member in Optimisation}
    names = text.lower().replace(",", " ").split()
    for name in names:
        if name not in known:
            raise Error(f"PIJIT_SKIP has {name!r}, which is none of: {', '.join(sorted(known))}")
    return frozenset(known[name] for name in names)


@functools.cache
def _log_to_stderr() -> None:
    import logging

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("pijit: %(message)s"))
    # A program that has set logging up gets each record once, in its own way.
    handler.addFilter(lambda record: not logging.root.handlers)
    log.addHandler(handler)


def start_logging() -> None:
    if not _flag("PIJIT_LOG"):
        return
    import logging

    text = setting("PIJIT_LOG")
    name = "INFO" if text.lower() in ("1", "true", "yes", "on") else text.upper()
    if name not in logging.getLevelNamesMapping():
        raise Error(f"PIJIT_LOG must be 1 or a level such as info or debug, not {text!r}")
    log.setLevel(name)
    _log_to_stderr()


@functools.cache
def warn_of_no_compiler(cause: str) -> None:
    """Once for each cause, whatever the filters."""
    if not disabled():
        text = f"pijit cannot load its compiler, so functions run as plain Python: {cause}"
        warnings.warn(text, RuntimeWarning, stacklevel=1)


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """`catch_warnings` would make Python forget which warnings it has shown, and repeat them."""
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    filters.insert(0, entry := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters.remove(entry)


def thread_count() -> int:
    """The threads that run a large kernel."""
    return thread_limit or default_thread_count()


def default_thread_count() -> int:
    """Dask and joblib set OMP_NUM_THREADS in workers that share a machine. `multiprocessing` sets
    nothing, and its pools have a worker for each core."""
    if setting("PIJIT_NUM_THREADS"):
        return _core_count()
    outermost = setting("OMP_NUM_THREADS").partition(",")[0]
    if outermost.isdecimal() and int(outermost):
        return min(int(outermost), _core_count())
    processes = sys.modules.get("multiprocessing.process")
    return 1 if processes and processes.parent_process() else _core_count()


def device_count() -> int:
    """The shards that this machine runs at once."""
    return thread_limit or _core_count()


def _core_count() -> int:
    text = setting("PIJIT_NUM_THREADS")
    if not text:
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        return min([cores, *cpu_quotas()])
    if not text.isdecimal() or int(text) < 1:
        raise Error(f"PIJIT_NUM_THREADS must be a positive integer, not {text!r}")
    return int(text)


@functools.cache
def cpu_quotas(root: str = "") -> tuple[int, ...]:
    """The limits, in cores, of this process's control group and of those around it."""
    quotas = []
    for line in _text_of(f"{root}/proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Only version 1 names its controllers.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        steps = group.rstrip("/").split("/")
        for depth in range(len(steps)):
            folder = f"{root}/sys/fs/cgroup/{controllers}{'/'.join(steps[: depth + 1])}"
            words = [word for name in names for word in _text_of(f"{folder}/{name}").split()]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return tuple(quotas)


def _text_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
