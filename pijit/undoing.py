"""Lets a derivative start afresh, with the function's side effects still happening once.

What native code writes is taken back, and written again by the next run. A call to Python cannot be
taken back, so the next run skips it, and is handed what it gave and what it was seen to change.
The exception is a call whose result holds an object that the earlier run made, such as an iterator
over a local list. The next run needs one that holds its own, so it makes that call again. For the
same reason, a call that only moves differentiated values between containers counts as a write.
"""

from __future__ import annotations

import collections
import itertools
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pijit.places import Place, contents_of, held_by, may_hide, objects_in, places_of

# The bytes that one call may spend on its record. A run of new code is likely to need it.
NEW_CODE_BUDGET, USUAL_BUDGET = 1 << 29, 1 << 24
_BYTES_PER_ENTRY, _MOST_OBJECTS = 256, 256


def _is_iterator(value: Any) -> bool:
    return hasattr(type(value), "__next__")


class _Arguments:
    """A call's function and arguments. Another run's go by the same numbers."""

    def __init__(self, values: list[Any], only_reports: bool) -> None:
        self.values = values
        found = () if only_reports else (each for value in values for each in objects_in(value))
        self.objects = [*itertools.islice(found, _MOST_OBJECTS)]
        self.places = [place for each in self.objects for place in places_of(each)]


@dataclass
class _Outcome:
    """What a call did. `position` is that of the argument which was its result, if one was."""

    result: Any
    position: int | None
    changes: list[tuple[Place | int, Any]]
    # The call is skipped only if it is given these very objects again.
    needed: dict[int, Any]


@dataclass
class Record:
    """The effects of one call of a derivative. It is dropped if it would overspend its budget."""

    budget: int = USUAL_BUDGET
    is_rewound: bool = False
    _written: dict[Hashable, Place] = field(default_factory=dict)
    _earlier: list[tuple[Place, Any]] = field(default_factory=list)
    _outcomes: dict[Hashable, list[_Outcome]] = field(default_factory=dict)
    _turns: collections.Counter[Hashable] = field(default_factory=collections.Counter)
    # The results of calls that were made again. No skipped call may be thought to have used one.
    _remade: dict[int, Any] = field(default_factory=dict)

    def _affords(self, size: int) -> bool:
        self.budget -= size + _BYTES_PER_ENTRY
        return self.budget >= 0

    def save(self, place: Place) -> None:
        """Native code is about to write here."""
        if place.key not in self._written and self._affords(place.size):
            self._written[place.key] = place
            self._earlier.append((place, place.read()))

    def rewind(self) -> bool:
        """Put everything back for another run, if the record is whole."""
        if self.budget < 0:
            return False
        for place, state in reversed(self._earlier):
            place.write(state)
        self._written, self._earlier, self._remade = {}, [], {}
        self._turns.clear()
        self.is_rewound = True
        return True

    def skip(self, site: Hashable, given: _Arguments) -> _Outcome | None:
        """Do what an earlier run's call did, if one got this far."""
        outcomes, turn = self._outcomes.get(site, ()), self._turns[site]
        self._turns[site] += 1
        if turn >= len(outcomes) or not self._remade.keys().isdisjoint(map(id, given.objects)):
            return None
        outcome, objects = outcomes[turn], dict(enumerate(given.objects))
        if any(objects.get(number) is not old for number, old in outcome.needed.items()):
            return None
        for which, state in outcome.changes:
            place = which if isinstance(which, Place) else given.places[which]
            self._earlier.append((place, place.read()))
            place.write(state)
        return outcome

    def before(self, given: _Arguments) -> list[tuple[Place | int, Place, Any]]:
        """The states that a call which does more than report might change."""
        places: list[tuple[Place | int, Place]] = [(own, own) for own in self._written.values()]
        places += enumerate(given.places)
        if not self._affords(sum(_BYTES_PER_ENTRY + place.size for _, place in places)):
            return []
        return [(which, place, place.read()) for which, place in places]

    def note(self, site: Hashable, given: _Arguments, before: list[Any], result: Any) -> None:
        if not self._affords(result.nbytes if type(result) is np.ndarray else 0):
            return
        outcomes, changes = self._outcomes.setdefault(site, []), []
        for which, place, state in before:
            if place.differ(state, now := place.read()):
                self._earlier.append((place, state))
                changes.append((which, now))
        if len(outcomes) >= self._turns[site]:
            if not isinstance(result, np.ndarray | tuple | list | dict):
                self._remade[id(result)] = result
            return
        position = next((n for n, value in enumerate(given.values) if value is result), None)
        held = held_by(result) if position is None and given.objects else ()
        needed = {
            number: each
            for number, each in enumerate(given.objects)
            if id(each) in held or _is_iterator(each) or may_hide(result, each)
        }
        outcomes.append(_Outcome(result, position, changes, needed))


class _Running(threading.local):
    record: Record | None = None


running = _Running()


@dataclass(eq=False)
class Begin:
    """Called first by code that has effects."""

    budget: int = NEW_CODE_BUDGET

    def __call__(self) -> None:
        if not (running.record and running.record.is_rewound):
            running.record = Record()
        running.record.budget, running.record.is_rewound = self.budget, False
        self.budget = USUAL_BUDGET


def save(kind: Any, *address: Any) -> None:
    if running.record and (place := kind(*address)):
        running.record.save(place)


@dataclass(frozen=True, eq=False)
class Once:
    """Stands for a call in native code. One that only reports changes nothing that a run reads."""

    site: Hashable
    only_reports: bool
    carries: bool

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        record = running.record if running.record and running.record.budget >= 0 else None
        # No iterator can be put back.
        if record and self.carries and not any(map(_is_iterator, args)):
            for place in (place for value in args for place in contents_of(value)):
                record.save(place)
            record = None
        if record:
            given = _Arguments([*args, *kwargs.values()], self.only_reports)
            if done := record.skip(self.site, given):
                return done.result if done.position is None else given.values[done.position]
            before = [] if self.only_reports else record.before(given)
        # The callee may take derivatives of its own.
        own, running.record = running.record, None
        try:
            result = args[0](*args[1:], **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            running.record = own
        if record:
            record.note(self.site, given, before, result)
        return result
