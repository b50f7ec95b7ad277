"""Judges the derivatives of random library calls against finite differences of the plain call.

    python -m fuzz.derivatives FIRST STOP [--only PATTERN] [--seconds N]

A derivative must be right or refused. Seeds go through the whole table in turn; each that finds a
derivative is followed by more calls of that function. With one seed, the calls are printed.
"""

import argparse
import collections
import contextlib
import multiprocessing
import os
import random
import re
import resource
import signal
import time
import traceback
import warnings

import numpy as np

import pijit

from .library_calls import SIZE, generate, leaves, names

RIGHT, FLAT, REFUSED, RAISED = "right", "flat", "refused", "raised"
FAULT, CRASH = "fault", "crash in pijit"
UNJUDGED = "not smooth, or not repeatable"
_MORE_CALLS, _PATIENCE, _MOST_BYTES = 5, 60, 6 << 30


def _reals(parts):
    """The real and imaginary parts of arrays, as one vector."""
    flat = [np.ravel(part) * 1.0 for part in parts]
    return np.concatenate([part.real for part in flat] + [part.imag for part in flat])


def _source_of(value, text):
    """An expression for each leaf, so that the objective has no loop over their types."""
    if isinstance(value, (tuple, list)):
        return [leaf for n, part in enumerate(value) for leaf in _source_of(part, f"{text}[{n}]")]
    return [] if value is None else [text]


class _Objective:
    """A weighted sum of the call's results, of those that are finite at its point."""

    def __init__(self, call, rng):
        self.plain, self._double = call.function(), call.function(np.float64)
        self.wanted = self.plain(call.x.copy())
        self._rng, self._table, terms = rng, {"np": np, "f": self.plain}, ["0.0"]
        for text, leaf in zip(_source_of(self.wanted, "y"), leaves(self.wanted), strict=True):
            for part in ("real", "imag") if leaf.dtype.kind == "c" else ("real",):
                terms.append(self._term(f"np.ravel({text}).{part}", leaf.ravel(), part))
        source = f"def both(x):\n y = f(x)\n return {' + '.join(terms)}, y\n"
        source += "def total(x):\n return both(x)[0]\n"
        exec(source, self._table)
        exec(source, double := {**self._table, "f": self._double})
        self.both, self.total, self.exact = (
            self._table["both"],
            self._table["total"],
            double["total"],
        )

    def _term(self, text, values, part):
        used = np.flatnonzero(np.isfinite(values))
        sizes = np.maximum(1, np.abs(values[used] * 1.0)).astype(float)
        name = f"w{len(self._table)}"
        self._table[name], self._table[f"{name}_"] = self._rng.normal(size=len(used)) / sizes, used
        chosen = text if len(used) == len(values) else f"{text}[{name}_]"
        return f"np.sum({chosen} * {name})"


def _slope(function, x, direction):
    """The slope and a bound on its error, or None unless the function is smooth here."""

    def at(step):
        return np.asarray(function(x + step * direction), float)

    try:
        centre = at(0)
        pairs = {h: (at(h), at(-h)) for h in (1e-4, 1e-5, 1e-6)}
    except Exception:
        return None
    slopes = [(ahead - behind) / (2 * h) for h, (ahead, behind) in pairs.items()]
    bends = [np.abs(ahead + behind - 2 * centre).max() / h for h, (ahead, behind) in pairs.items()]
    scale = max(1e-2, np.abs(slopes[1]).max())
    error = np.abs(slopes[0] - slopes[1]).max() + np.abs(slopes[1] - slopes[2]).max()
    is_smooth = error < 1e-4 * scale and bends[2] < max(0.03 * bends[0], 1e-7 * scale)
    return (slopes[1], 5 * error + 1e-6 * scale) if is_smooth else None


def _are_linear(first, second, of_sum, of_difference):
    """The median of three ties has a slope along every line, and yet no gradient."""
    room = first[1] + second[1] + of_sum[1] + of_difference[1]
    gaps = first[0] + second[0] - of_sum[0], first[0] - second[0] - of_difference[0]
    return max(map(abs, gaps)) <= room


def _check_value(found, wanted, is_single):
    found, wanted = leaves(found), leaves(wanted)
    assert [(a.shape, a.dtype) for a in found] == [(a.shape, a.dtype) for a in wanted]
    for ours, theirs in zip(found, wanted, strict=True):
        room = 1e-3 if is_single or ours.dtype.char in "efF" else 1e-9
        size = np.abs(theirs[np.isfinite(theirs)] * 1.0).max(initial=1)
        np.testing.assert_allclose(ours * 1.0, theirs * 1.0, rtol=room, atol=room * size)


def _check_slope(what, found, measured, is_single):
    wanted, room = measured
    room += 5e-3 * max(1, np.abs(wanted).max()) * is_single
    assert np.all(np.abs(found - wanted) <= room), f"{what} is {found}, not {wanted}"


def _check_mistake(call, error):
    try:
        pijit.grad(lambda x, f: np.sum(f(x)[1][:0]) + x[0])(call.x.copy(), call.function())
    except pijit.GradientError:
        return REFUSED
    except type(error):
        return RAISED
    raise AssertionError(f"{error!r} was not raised")


def _is_repeatable(call):
    """`np.empty` and its like give whatever was in memory."""
    return "empty" not in call.name and not ("where=" in call.source and "out=" not in call.source)


def _check_higher(objective, call, rng, direction, is_single):
    """Forward mode, or a second derivative in either mode."""
    total, x, kind = objective.total, call.x, rng.integers(6)
    if kind < 2:
        found = pijit.jvp(total, (x.copy(),), (direction,))[1]
        _check_slope("the tangent", found, _slope(objective.exact, x, direction), is_single)
    elif kind < 4 and not is_single:
        gradient = pijit.grad(total)
        if kind == 2:
            found = pijit.jvp(gradient, (x.copy(),), (direction,))[1]
        else:
            found = pijit.grad(lambda x: gradient(x) @ direction)(x.copy())
        if measured := _slope(gradient, x, direction):
            _check_slope("the second derivative", found, measured, is_single)


def judge(call, seed=0):
    """Says what became of the call. Raises if its value or a derivative is wrong."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return _judge(call, np.random.default_rng(seed))


def _judge(call, rng):
    try:
        call.function()(call.x.copy())
    except Exception as error:
        return _check_mistake(call, error)
    objective, is_single = _Objective(call, rng), "SINGLE" in call.source
    try:
        (_, value), gradient = pijit.value_and_grad(objective.both, has_aux=True)(call.x.copy())
    except pijit.GradientError:
        return REFUSED
    if not _is_repeatable(call):
        return UNJUDGED
    _check_value(value, objective.wanted, is_single)
    directions = rng.normal(size=(2, SIZE)) * np.maximum(1, np.abs(call.x))
    directions = [*directions, directions[0] + directions[1], directions[0] - directions[1]]
    slopes = [_slope(objective.exact, call.x, direction) for direction in directions]
    if None in slopes or not _are_linear(*slopes) or (is_single and call.is_at_edge):
        return UNJUDGED
    for direction, measured in zip(directions, slopes, strict=True):
        _check_slope("the gradient's slope", gradient @ direction, measured, is_single)
    with contextlib.suppress(pijit.GradientError):
        _check_higher(objective, call, rng, directions[0], is_single)
    return RIGHT if _moves(call) else FLAT


def _moves(call):
    """Whether the call's own result depends on the point, as its arguments always do."""
    plain = call.function()
    first, second = (leaves(plain(call.x + shift)[0]) for shift in (0, 1e-4))
    return not first or not np.array_equal(_reals(first), _reals(second))


def _run_seed(seed, table, pipe, is_shown):
    name = table[seed % len(table)]
    for turn in range(1 + _MORE_CALLS):
        pipe.send(("the library", f"{name} {seed}"))
        signal.alarm(_PATIENCE // 10)
        if (call := generate(name, f"{seed} {turn}")) is None:
            pipe.send(("no call", None))
            return
        pipe.send(("pijit", f"{seed}\n{call}"))
        signal.alarm(_PATIENCE)
        try:
            verdict = judge(call, seed)
        except Exception:
            verdict = FAULT
            print(f"\nseed {seed}\n{call}\n{traceback.format_exc(-2)}", flush=True)
        if is_shown:
            print(f"{verdict}\n{call.source}", flush=True)
        pipe.send((verdict, None))
        if not turn and verdict in (REFUSED, FLAT):
            return


def _work(seeds, table, pipe, is_shown):
    for seed in seeds:
        _run_seed(seed, table, pipe, is_shown)
        pipe.send(("done", seed))


def _run_until_crash(seeds, table, counts, is_shown):
    """Gives the seeds that are left. The libraries themselves crash or hang on some arguments."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("fork").Process(
        target=_work, args=(seeds, table, theirs, is_shown)
    )
    worker.start()
    theirs.close()
    done, running = 0, None
    with contextlib.suppress(EOFError):
        while True:
            kind, text = ours.recv()
            done += kind == "done"
            if text is None:
                counts[kind] += 1
            elif kind != "done":
                running = kind, text
    worker.join()
    if worker.exitcode and running:
        counts[f"crash in {running[0]}"] += 1
        print(f"\ncrash or hang in {running[0]} ({worker.exitcode}): {running[1]}", flush=True)
    return seeds[done + 1 :]


def table_of(pattern=""):
    """The functions whose names match, in the order in which seeds go through them."""
    table = [name for name in names() if re.search(pattern, name)]
    random.Random(0).shuffle(table)
    return table


def run(seeds, table, is_shown=False):
    """Counts what became of the calls. Faults are printed as they are found."""
    counts = collections.Counter()
    while seeds:
        seeds = _run_until_crash(seeds, table, counts, is_shown)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--only", default="", help="only functions whose name matches this")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no seed later")
    options = parser.parse_args()
    os.environ["PIJIT_STRICT"] = "1"
    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    table = table_of(options.only)
    counts, start, reached = collections.Counter(), time.monotonic(), options.first
    while reached < options.stop and time.monotonic() - start < options.seconds:
        seeds = range(reached, reached := min(reached + 50, options.stop))
        counts += run(seeds, table, is_shown=options.stop - options.first == 1)
    print(f"seeds {options.first} to {reached}, {len(table)} functions: {dict(counts)}")
    return int(counts[FAULT] + counts[CRASH] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
