"""Runs a program plainly and compiled, and names the first difference that the contract forbids."""

import collections
import contextlib
import copy
import functools
import gc
import io
import itertools
import sys
import traceback
import warnings
from unittest import mock

import numpy as np

import pijit
from pijit.tools.compare import difference

from .engines import Evaluation, caching, eager, magnified, tiered
from .prelude import PRELUDE
from .programs import shrunk

FILE = "program.py"
MODES = "native", "magnified", "cached", "tiered", "trapping", "evaluated", "forced"
MOST_FORCED = 24
# The forms whose last bits the contract leaves open: a sum of fractions, and complex products.
_MAY_ROUND_OTHERWISE = "* 1e308).sum()", "1j"
_PRELUDE_CODE = compile(PRELUDE, FILE, "exec")
tally = collections.defaultdict(collections.Counter)


def load(source):
    # The default tolerance sees the signs of zeros, and none at all sees the last bit.
    tolerances = (None,) if any(text in source for text in _MAY_ROUND_OTHERWISE) else (None, 0.0)
    namespace = {"__name__": "program", "TOLERANCES": tolerances}
    namespace["READS_FRAMES"] = "peek(" in source or "relay(" in source
    exec(_PRELUDE_CODE, namespace)
    exec(compile("\n" * PRELUDE.count("\n") + source, FILE, "exec"), namespace)
    return namespace


def _mutable(value, found):
    if isinstance(value, tuple):
        parts = value
    elif isinstance(value, np.ndarray | list | dict | set) or hasattr(value, "table"):
        found.append(value)
        parts = value if isinstance(value, list) else getattr(value, "__dict__", {}).values()
    else:
        parts = ()
    for part in itertools.islice(parts, 12):
        _mutable(part, found)
    return found


def _sharing(values):
    """Which of the objects are one, and which of the arrays overlap."""
    found = _mutable(values, [])
    arrays = [value for value in found if isinstance(value, np.ndarray)]
    others = [id(value) for value in found if not isinstance(value, np.ndarray)]
    return {
        "overlaps": [np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2)],
        "identities": [others.index(each) for each in others],
        "array identities": [[*map(id, arrays)].index(id(array)) for array in arrays],
    }


def _values_in(value):
    """The floats and tuples that a value is or holds."""
    if isinstance(value, float | tuple):
        yield value
    if isinstance(value, tuple | list) or hasattr(value, "table"):
        parts = value if isinstance(value, tuple | list) else [value.x]
        for part in itertools.islice(parts, 12):
            yield from _values_in(part)


def _origins(values, given):
    """For each float and tuple, which of those that the call was given it is, if any."""
    places = {id(value): place for place, value in enumerate(given)}
    return [places.get(id(value)) for value in _values_in(values)]


@contextlib.contextmanager
def _no_collections():
    """An object in a cycle dies when the collector happens to run. A generator may then raise."""
    gc.disable()
    with mock.patch.object(sys, "unraisablehook", lambda _: None):
        try:
            yield
        finally:
            gc.enable()
            gc.collect(0)


def _kind(warning):
    text = str(warning.message)
    return text.split()[0] if " encountered in " in text else text


def _reporting_errors(source, calls):
    """One of the states in which a floating-point error cannot wait, chosen by the program."""
    match len(source) % 4:
        case 0:
            return warnings.catch_warnings(action="error", category=RuntimeWarning)
        case 1:
            return np.errstate(all="raise")
        case 2:
            return np.errstate(divide="raise", invalid="ignore")
    return np.errstate(all="call", call=lambda kind, _: calls.append(kind))


def observe(namespace, function, arguments):
    result, raised, callbacks = None, None, []
    error_state = namespace.get("ERROR_STATE", contextlib.nullcontext)
    given = [namespace[name] for name in ("FILL", "NAN")] + [*_values_in(namespace["SPOTS"])]
    with (
        mock.patch.object(
            sys, "unraisablehook", lambda lost: callbacks.append(repr(lost.exc_value))
        ),
        warnings.catch_warnings(record=True) as warned,
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        warnings.simplefilter("always")
        try:
            with error_state(callbacks):
                result = function(*arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            if any(frame.filename.startswith(pijit.__path__[0]) for frame in frames):
                raise
            lines = [(frame.name, frame.lineno) for frame in frames if frame.filename == FILE]
            if isinstance(error, UnboundLocalError) and sys.version_info < (3, 12):
                lines.pop()  # Once warm, CPython may name the line of the instruction before.
            raised = type(error).__name__, str(error), lines
    state = tuple(namespace[name] for name in ("G", "H", "LOG", "TABLE"))
    return {
        "raised": raised,
        "result": copy.deepcopy(result),
        "arguments": copy.deepcopy(arguments),
        "globals": copy.deepcopy(state),
        "output": output.getvalue(),
        **_sharing((result, arguments, state)),
        "origins": _origins((result, state), given),
        "callbacks": callbacks,
        "warnings": sorted(set(map(_kind, warned))),
    }


def _compared(wanted, got, call, tolerances):
    with np.errstate(all="ignore"):
        found = (difference(wanted[k], got[k], rtol, k) for rtol in tolerances for k in wanted)
        sentence = next(filter(None, found), None)
    if sentence and sentence.startswith(("raised", "warnings")):
        key = "raised" if sentence.startswith("raised") else "warnings"
        sentence = f"{key}: {got[key]}, wanted {wanted[key]}"
    return sentence and f"{sentence} (call {call})"


def _run(namespace, function, wanted, counts):
    for call, arguments in enumerate(namespace["calls"]()):
        before = function.stats()
        got = observe(namespace, function, arguments)
        found = _compared(wanted[call], got, call, namespace["TOLERANCES"])
        after = function.stats()
        stayed = (after.graph_breaks, after.side_exits) == (before.graph_breaks, before.side_exits)
        if not namespace["READS_FRAMES"]:  # such a function ends up in CPython
            counts["calls"] += 1
            counts["calls that began in compiled code"] += not function.runs_in_cpython
            counts["calls that never left it"] += stayed and not function.runs_in_cpython
        if found:
            return found
    return None


def _force(namespace, function, wanted, evaluation, counts):
    """Take each exit on the first and the last time that it is passed, one exit a run."""

    def run(position):
        evaluation.passed, evaluation.forced = [], position
        return _run(namespace, function, wanted, collections.Counter())

    if found := run(None):
        return found
    numbered = [(op, position) for position, op in enumerate(evaluation.passed)]
    positions = sorted({*dict(numbered).values(), *dict(numbered[::-1]).values()})
    for position in positions[:: len(positions) // MOST_FORCED + 1]:
        counts["forced exits"] += 1
        if found := run(position):
            op = numbered[position][0]
            return f"{found}, after forcing the exit of {op.name} at {op.exit.where}"
    return None


def _run_again(source, wanted, first, counts):
    """The same program with new functions and classes must find its code, and do as it did."""
    namespace = load(source)
    function = pijit.jit(namespace["f"])
    if found := _run(namespace, function, wanted, collections.Counter()):
        return f"{found}, from the cache"
    again = function.stats()
    counts["second runs that built code"] += bool(again.native_builds)
    steps = [(each.compiles, each.side_exits, each.graph_breaks) for each in (first, again)]
    return None if steps[0] == steps[1] else f"stats: {again}, wanted {first}"


def _has_code(function):
    """A variant is built for the call at hand, which then runs it."""
    stats = function.stats()
    return stats.native_builds + stats.disk_hits > 0


@_no_collections()
def judge(source, mode):
    """The first difference, or None."""
    plain, namespace, counts = load(source), load(source), tally[mode]
    if mode == "trapping":
        plain["ERROR_STATE"] = namespace["ERROR_STATE"] = functools.partial(
            _reporting_errors, source
        )
    if mode in ("evaluated", "forced"):  # The evaluator holds a real generator until it returns.
        plain["CLOSED"], namespace["CLOSED"] = [], []
    wanted = [observe(plain, plain["f"], arguments) for arguments in plain["calls"]()]
    for each in wanted if mode in ("evaluated", "forced") else ():
        del each["array identities"]  # The evaluator has one ndarray for two equal views.
    counts["programs"] += 1
    counts["calls that raise"] += sum(bool(each["raised"]) for each in wanted)
    function, evaluation = pijit.jit(namespace["f"]), Evaluation()
    engines = {"native": contextlib.nullcontext, "magnified": magnified}
    engines["cached"] = functools.partial(caching, counts)
    engines["tiered"] = functools.partial(tiered, len(source))
    engines["trapping"] = magnified if len(source) % 8 < 4 else contextlib.nullcontext
    with eager(), engines.get(mode, evaluation.installed)():
        found = _run(namespace, function, wanted, counts)
        counts["programs that ran compiled code"] += _has_code(function)
        if mode == "cached" and not found:
            return _run_again(source, wanted, function.stats(), counts)
        if mode == "forced" and not found:
            return _force(namespace, function, wanted, evaluation, counts)
    return found


def shrunk_finding(source, find):
    """What `find` says of a smaller program on which it says the like, and that program."""

    def topic(found):
        return found and found.replace("[", ":").split(":")[0]

    if not (found := find(source)):
        return None
    source = shrunk(source, lambda smaller: topic(find(smaller)) == topic(found))
    return f"{find(source)}\n\n{source}"
