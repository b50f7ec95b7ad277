"""An undo log, so that a derivative can be run again with its side effects still happening once.

The next run must see just what this one saw, so the log knows every place that native code has
read or written, and not what a call to Python is likely to change:

- What native code writes is taken back, and written again by the next run.
- A call cannot be taken back. What it changes in the known places is, and the next run skips the
  call, makes those changes again, and is handed its result.
- An object that the run itself made has a counterpart in the next one, found by the same path from
  the call's arguments. If Python kept the first, the two are `Twins` from then on.

A call that keeps such an object and can have no other effect, such as `zip` of a local list, is
made again instead. So is one that moves differentiated values, which are followed by identity.
"""

from __future__ import annotations

import collections
import sys
import threading
from collections.abc import Hashable, Iterable
from dataclasses import field
from typing import Any

import numpy as np

from pijit.autodiff.replay.places import (
    ErrorState,
    Place,
    contents_of,
    is_fixed,
    parts_of,
    places_of,
)
from pijit.autodiff.replay.twins import Twins, lost
from pijit.records import dataclass
from pijit.runtime.reachability import OUTSIDE, Reach, Walker

# The bytes that one call may spend on its log. A run of new code is likely to need it.
NEW_CODE_BUDGET, USUAL_BUDGET = 1 << 29, 1 << 24
_BYTES_PER_ENTRY, _BYTES_PER_LOOK = 256, 64
# A larger place is compared only across the calls that can reach it.
_LARGEST_ALWAYS_COMPARED = 1 << 12

# How one of a run's own objects is found, in the same way by every run.
Path = Hashable
# A place of an older object, or else a path and a position among that object's places.
Address = Place | tuple[Path, int]


@dataclass
class _Outcome:
    """What a call did. `own` are the run's objects that it could reach, and `keeps` says whether
    it left a reference to one."""

    result: Any
    changes: list[tuple[Address, Any]]
    own: dict[Path, Any]
    keeps: bool


@dataclass
class _Run:
    """What one run has touched and made so far.

    `made` are its own objects by identity, and `remade` what the calls that it made again gave.
    `shared` are those of its own that it has stored in an older object, or that Python has kept.
    """

    known: dict[Hashable, Place] = field(default_factory=dict)
    written: set[Hashable] = field(default_factory=set)
    earlier: list[tuple[Place, Any]] = field(default_factory=list)
    counts: collections.Counter[Hashable] = field(default_factory=collections.Counter)
    made: dict[int, Any] = field(default_factory=dict)
    remade: dict[int, Any] = field(default_factory=dict)
    shared: dict[Path, Any] = field(default_factory=dict)
    twins: Twins = field(default_factory=Twins)
    walk: Walker = field(default_factory=Walker)


class UndoLog:
    """The effects of one call of a derivative. It is of no use once it overspends its budget."""

    def __init__(self) -> None:
        self.budget, self.is_rewound, self._run = USUAL_BUDGET, False, _Run()
        self._outcomes: dict[Hashable, list[_Outcome]] = collections.defaultdict(list)
        self._reported: collections.Counter[Hashable] = collections.Counter()

    def _affords(self, size: int) -> bool:
        self.budget -= size
        return self.budget >= 0

    def watch(self, place: Place) -> None:
        """Native code reads here."""
        run = self._run
        if id(place.owner) not in run.made and place.key not in run.known:
            if self._affords(_BYTES_PER_ENTRY) or run.twins:
                run.known[place.key] = place

    def save(self, place: Place) -> None:
        """Native code is about to write here."""
        run = self._run
        self.watch(place)
        if place.key not in run.written and self._affords(_BYTES_PER_ENTRY + place.size):
            run.written.add(place.key)
            run.earlier.append((place, place.read()))

    def own(self, value: Any) -> None:
        """The run has made this object, and Python may come to see it."""
        if id(value) not in self._run.made and not is_fixed(value):
            if self._affords(_BYTES_PER_ENTRY + _bytes_held(value)):
                self._run.made[id(value)] = value

    def share(self, owner: Any, key: Any, value: Any) -> None:
        """Native code stores an object in another."""
        if id(owner) not in self._run.made and self._affords(_BYTES_PER_LOOK):
            self._run.shared[id(owner), key] = value
            self._run.walk.forget()

    def rewind(self) -> bool:
        """Put everything back for another run, if the log is whole."""
        if self.budget < 0:
            return False
        self.finish()
        for place, state in reversed(self._run.earlier):
            place.write(state)
        self._run, self.is_rewound = _Run(), True
        return True

    def finish(self) -> None:
        """Native code has stopped."""
        self._run.twins.after_native_code(self._run.known.values())

    def is_repeated(self, site: Hashable) -> bool:
        """Count a report, and say whether an earlier run made it."""
        self._run.counts[site] += 1
        is_repeated = self._run.counts[site] <= self._reported[site]
        self._reported[site] = max(self._reported[site], self._run.counts[site])
        return is_repeated

    def call(self, once: Once, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        run, given = self._run, [*args[once.prefix :], *kwargs.values()]
        if once.carries and all(id(value) in run.made for value in filter(_is_iterator, given)):
            return self._move(given, args, kwargs)
        count, outcomes = run.counts[once.site], self._outcomes[once.site]
        run.counts[once.site] += 1
        self.finish()
        own = {} if once.only_reports else self._own_objects(given)
        # The next compile may find that the call moves differentiated values, and make it again.
        for place in (place for value in given if once.moves for place in contents_of(value)):
            self.watch(place)
        if count < len(outcomes) and not self._is_made_again(outcomes[count], given):
            outcome, result = outcomes[count], self._skip(once, outcomes[count], own)
        elif count < len(outcomes):
            outcome, result = outcomes[count], self._perform(once, args, kwargs, own).result
            run.remade |= Walker()([result])[0].objects if outcome.keeps else {}
        else:
            outcome = self._perform(once, args, kwargs, own)
            if self._affords(_BYTES_PER_ENTRY + _bytes_held(result := outcome.result)):
                outcomes.append(outcome)
        if outcome.keeps:
            self.own(result)
            old = set(map(id, run.shared.values()))
            run.shared |= {(once.site, count, p): v for p, v in own.items() if id(v) not in old}
        return result

    def _move(self, given: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call that only moves differentiated values counts as a write of native code's."""
        for place in (place for value in given for place in contents_of(value)):
            self.save(place)
        result = _make(args, kwargs)
        if _is_iterator(result):
            self.own(result)
        return result

    def _perform(
        self, once: Once, args: tuple[Any, ...], kwargs: dict[str, Any], own: dict[Path, Any]
    ) -> _Outcome:
        run, given = self._run, [*args[once.prefix :], *kwargs.values()]
        before = [] if once.only_reports else self._states(given, own)
        counts = _reference_counts(own.values())
        named = {name: run.twins.for_python(value) for name, value in kwargs.items()}
        result = _make(tuple(map(run.twins.for_python, args)), named)
        keeps = any(map(int.__gt__, _reference_counts(own.values()), counts))
        run.twins.after_python()
        changes = []
        for address, place, state in before:
            if place.differ(state, now := place.read()):
                run.earlier.append((place, state))
                changes.append((address, now))
        used = {path: run.twins.for_python(value) for path, value in own.items()}
        return _Outcome(run.twins.for_native_code(result), changes, used, keeps)

    def _own_objects(self, given: list[Any]) -> dict[Path, Any]:
        """Those that a call can reach, through its arguments or through what has been shared."""
        run, found, seen = self._run, dict[Path, Any](), set[int]()
        for origin, root in (*run.shared.items(), *enumerate(given)) if run.made else ():
            pending, count = [root], 0
            while pending and self._affords(_BYTES_PER_LOOK):
                value = pending.pop()
                if id(value) in run.made and id(value) not in seen:
                    seen.add(id(value))
                    found[origin, count], count = value, count + 1
                    pending += (part for part in parts_of(value) if not is_fixed(part))
                elif isinstance(value, tuple):
                    pending += value
        return found

    def _states(self, given: list[Any], own: dict[Path, Any]) -> list[tuple[Address, Place, Any]]:
        """The present state of each place in which a call's changes would matter."""
        if self.budget < 0:
            return []
        places: list[tuple[Address, Place]] = [(p, p) for p in self._run.known.values()]
        for path, each in own.items():
            places += [((path, n), place) for n, place in enumerate(places_of(each))]
        sizes = [place.size for _, place in places]
        if max(sizes, default=0) > _LARGEST_ALWAYS_COMPARED:
            reaches = self._run.walk(given)
            places = [pair for pair in places if _may_change(pair[1], reaches)]
            sizes = [place.size for _, place in places]
        if not self._affords(_BYTES_PER_LOOK * len(places) + sum(sizes)):
            return []
        return [(address, place, place.read()) for address, place in places]

    def _is_made_again(self, outcome: _Outcome, given: list[Any]) -> bool:
        """Whether a call must see this run's objects, and can touch nothing but them."""
        run = self._run
        if not (outcome.keeps or any(id(value) in run.remade for value in given)):
            return False
        reach = Walker()(given)[0]
        if reach.has_unknown_code or OUTSIDE in reach.entries:
            return False
        older = (v for k, v in reach.objects.items() if k not in run.made and k not in run.remade)
        are_arrays = all(isinstance(value, np.ndarray) for value in older)
        return are_arrays and not any(map(run.twins.has_proxy, given))

    def _skip(self, once: Once, outcome: _Outcome, own: dict[Path, Any]) -> Any:
        """Do what an earlier run's call did."""
        run = self._run
        if own.keys() != outcome.own.keys() or (once.carries and outcome.keeps):
            raise lost()
        counterparts = {id(old): own[path] for path, old in outcome.own.items()}

        def renewed(value: Any) -> Any:
            if type(value) is tuple and counterparts:
                return tuple(map(renewed, value))
            return counterparts.get(id(value), value)

        for where, state in outcome.changes:
            place = where if isinstance(where, Place) else places_of(own[where[0]])[where[1]]
            run.earlier.append((place, place.read()))
            place.write(place.with_objects(state, renewed))
        run.twins.after_python()
        if outcome.keeps or any(map(_is_iterator, own.values())):
            for path, old in outcome.own.items():
                run.twins.pair(old, own[path])
        return renewed(outcome.result)


def _is_iterator(value: Any) -> bool:
    return hasattr(type(value), "__next__")


def _bytes_held(value: Any) -> int:
    is_whole = type(value) is np.ndarray and type(value.base) is not np.ndarray
    return int(value.nbytes) if is_whole else 0


def _reference_counts(values: Iterable[Any]) -> list[int]:
    """A new view of a view refers to their base."""
    bases = [value.base for value in values if type(value) is np.ndarray]
    return [sys.getrefcount(each) for each in (*values, *bases) if each is not None]


def _may_change(place: Place, reaches: list[Reach]) -> bool:
    if place.size <= _LARGEST_ALWAYS_COMPARED:
        return True
    return any(reach.includes(place.owner) for reach in reaches)


def _make(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # The callee may take derivatives of its own.
    own, running.record = running.record, None
    try:
        return args[0](*args[1:], **kwargs)
    finally:
        running.record = own


class _Running(threading.local):
    record: UndoLog | None = None


running = _Running()


@dataclass(eq=False)
class Begin:
    """Called first by code that has effects."""

    budget: int = NEW_CODE_BUDGET

    def __call__(self) -> None:
        if not (running.record and running.record.is_rewound):
            running.record = UndoLog()
        running.record.budget, running.record.is_rewound = self.budget, False
        running.record.watch(ErrorState(None))
        self.budget = USUAL_BUDGET


def save(kind: Any, *address: Any) -> None:
    for place in kind(*address) if running.record else ():
        running.record.save(place)  # type: ignore[union-attr]


def watch(kinds: Iterable[Any], *owners: Any) -> None:
    if record := running.record:
        for kind, owner in zip(kinds, owners, strict=True):
            for place in kind(owner):
                record.watch(place)


def own(value: Any) -> None:
    if running.record:
        running.record.own(value)


def share(owner: Any, key: Any, value: Any) -> None:
    if running.record:
        running.record.share(owner, list.__len__(owner) if key is None else key, value)


def is_repeated(site: Hashable) -> bool:
    return running.record is not None and running.record.is_repeated(site)


@dataclass(frozen=True, eq=False)
class Once:
    """Stands for a call in native code. One that only reports changes nothing that a run reads.

    The first `prefix` arguments are the compiler's, and come before the callee.
    """

    site: Hashable
    prefix: int
    only_reports: bool
    moves: bool
    carries: bool

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        record = running.record
        try:
            return record.call(self, args, kwargs) if record else _make(args, kwargs)
        except BaseException as error:
            entry = error.__traceback__
            while entry and entry.tb_frame.f_globals is globals():
                entry = entry.tb_next
            error.__traceback__ = entry
            raise
