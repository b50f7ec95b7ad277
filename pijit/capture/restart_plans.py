"""What capture has learned across restarts. Plans only widen, so restarts come to an end."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import field
from typing import Any

from pijit.abi import ErrorMode
from pijit.bytecode.decode import Decoded
from pijit.capture.values.layouts import (
    Identified,
    Layout,
    Mixed,
    Nested,
    Slot,
    all_laid_out,
    mixed_join,
)
from pijit.capture.values.nodes import StructClass, classes_among
from pijit.deopt.kinds import Same
from pijit.ir.analysis.control_flow import depth_first, reach
from pijit.profiling.patterns import Pattern
from pijit.records import dataclass

# The most classes and constants that an item or a field may be one of.
_MOST_CHOICES = 8


class RestartCapture(Exception):  # noqa: N818
    """A plan that emitted ops rely on has changed.

    If only the ops of one call do, then `scope` is its context, and only it is captured again.
    """

    def __init__(self, scope: Hashable = None) -> None:
        self.scope = scope


@dataclass
class HeaderPlan:
    """What changes from one arrival at a header to the next: leaves, containers, the outside."""

    slots: dict[Hashable, Slot] = field(default_factory=dict)
    lowered: set[Hashable] = field(default_factory=set)
    written: frozenset[Hashable] = frozenset()


@dataclass
class LoopPlan(HeaderPlan):
    """Also the variables whose types change, and the dead ones that must be kept."""

    mixed: set[tuple[Hashable, ...]] = field(default_factory=set)
    boxed: set[tuple[Hashable, ...]] = field(default_factory=set)
    retired: set[str] = field(default_factory=set)
    placeholders: dict[str, Slot] = field(default_factory=dict)
    has_effects: bool = False
    is_too_large_to_unroll: bool = False


@dataclass
class RecursionPlan(HeaderPlan):
    """What a function's recursive calls change, save and return.

    The `widened` parameters, and the results if it `widens_results`, are real objects. It is not
    `uniform` if its first call is better inlined like any other. If it `is_opaque`, the calls
    that follow that one are not compiled.
    """

    results: dict[Hashable, Any] = field(default_factory=dict)
    widened: set[str] = field(default_factory=set)
    widens_results: bool = False
    frames_per_call: int = 1
    is_uniform: bool = True
    is_opaque: bool = False
    is_a_guess: bool = False  # no recursive call has been met yet


@dataclass(frozen=True)
class Closure:
    """What all the functions that one `def` or `lambda` makes have in common."""

    code: Same
    globals: Same
    default_count: int


@dataclass
class StackPlan:
    """For a generator that calls itself: the places at which such generators wait, by structure.

    `calls` are the contexts of the recursions that advance the outermost generator. The stacks in
    this `graph` have been `built` for those places, which their `data` describes.
    """

    places: dict[Hashable, Any] = field(default_factory=dict)
    widens_items: bool = False
    calls: set[Hashable] = field(default_factory=set)
    graph: object = None
    built: list[Any] = field(default_factory=list)
    data: Any = None


@dataclass
class Plans:
    """Sites that are `real` are materialised at once; `layouts` holds the items of native ones.

    Containers that meet in one variable may be aliases, so their sites share a fate. `kept`
    names, by the name of their code, the variables whose arrays' deaths may be seen, and `assigned`
    the attributes and globals that are written both by the captured code and around opaque calls.
    At the `inspected` instructions a callee may read its caller's variables. `unheld` are the paths
    of the objects that must not be inputs, since an input lives until the call ends.
    """

    real: set[Hashable] = field(default_factory=set)
    layouts: dict[Hashable, Layout] = field(default_factory=dict)
    # Unset once a struct has escaped. `structs` has the names of each class's fields. A field is a
    # site, named by its class and its name, and those that may hold None are `optional`.
    has_structs: bool = False
    makes_instances: bool = False
    structs: dict[StructClass, tuple[str, ...]] = field(default_factory=dict)
    optional: set[Hashable] = field(default_factory=set)
    # The fields that an instance may get after it has become a struct.
    late: set[Hashable] = field(default_factory=set)
    # The sites that are real for holding None, as long as no struct is known that could join it.
    blank: set[Hashable] = field(default_factory=set)
    # The native dicts that lose entries.
    shrinking: set[Hashable] = field(default_factory=set)
    # How many times the plan of a site has been widened.
    changes: int = 0
    kept: set[tuple[str, str]] = field(default_factory=set)
    inspected: dict[Decoded, frozenset[int]] = field(default_factory=dict)
    unheld: set[str] = field(default_factory=set)
    # The guess for the factory of a real defaultdict that was made during the call.
    last_factory: Any = None
    assigned: set[Hashable] = field(default_factory=set)
    # All that has been stored in each attribute that a loop reads, by its class and name.
    attributes: dict[Hashable, tuple[Pattern, ...]] = field(default_factory=dict)
    # The closures that escape, with the patterns of their cells by name, and defaults by position.
    closures: dict[Closure, dict[str | int, tuple[Pattern, ...]]] = field(default_factory=dict)
    calls_closures: bool = False
    loops: dict[Hashable, LoopPlan] = field(default_factory=dict)
    recursions: dict[Hashable, RecursionPlan] = field(default_factory=dict)
    # The calls that were wrongly guessed to start a recursion.
    flat_calls: set[Hashable] = field(default_factory=set)
    # For the code of each generator that calls itself, the parameters that differ between calls.
    unshared: dict[Hashable, set[str]] = field(default_factory=dict)
    # By the site at which the outermost generator is made, and its code.
    stacks: dict[Hashable, StackPlan] = field(default_factory=dict)
    # Set when `is` could tell two ndarrays of one view apart: each view then gets one at once.
    views_are_real: bool = False
    # Set when Python could be shown two copies of one view: it then gets one before it is copied.
    copied_views_are_real: bool = False
    # Set when `is` or `id` meets a number or tuple. `real_values` are the sorts of them that get
    # their real object at once, and the items of the `identified` sites keep theirs.
    compares_values: bool = False
    real_values: set[Hashable] = field(default_factory=set)
    identified: set[Hashable] = field(default_factory=set)
    # The dicts and sets whose keys may be seen again, and so must not lose their origins.
    identified_keys: set[Hashable] = field(default_factory=set)
    # The identified sites whose tuples get their real object as they go in.
    shared: set[Hashable] = field(default_factory=set)
    # Set when a container is asked whether it holds a float. It finds a NaN by its identity.
    seeks_floats: bool = False
    # What the function's own uses of `np.errstate` ask for.
    error_mode: ErrorMode = ErrorMode.QUIET
    # Set when the function has both handlers and work on large arrays.
    has_kernel_safepoints: bool = False
    # Set after a few restarts. See `Tracer.restart_soon`.
    defers_restarts: bool = False
    is_stale: bool = False
    _groups: dict[Hashable, set[Hashable]] = field(default_factory=dict)

    def unite(self, a: Hashable, b: Hashable) -> None:
        if b in self.group(a):
            return
        group = self.group(a) | self.group(b)
        self._groups.update(dict.fromkeys(group, group))
        for site in (a, b):
            if site in self.real or site in self.layouts:
                self.admit(site, None if site in self.real else self.layouts[site])

    def group(self, site: Hashable) -> set[Hashable]:
        return self._groups.get(site, {site})

    def _parts(self, site: Hashable) -> list[Layout]:
        item = self.layouts.get(site, ())
        return depth_first([item], lambda part: part if isinstance(part, tuple) else ())

    def linked_from(self, site: Hashable) -> list[StructClass]:
        slots = (part for part in self._parts(site) if isinstance(part, Slot))
        return [each for slot in slots for each in classes_among(slot.choices)]

    def sites_in(self, classes: Iterable[StructClass]) -> list[Hashable]:
        return [(each, name) for each in classes for name in self.structs.get(each, ())]

    def nested_in(self, site: Hashable) -> list[Hashable]:
        """The sites of the containers that this one's items hold, and of their structs' fields."""
        containers = (part.site for part in self._parts(site) if isinstance(part, Nested))
        return [*containers, *self.sites_in(self.linked_from(site))]

    def reached_from(self, sites: Iterable[Hashable]) -> set[StructClass]:
        """The classes of all the structs that these sites lead to."""
        found = reach(sites, self.nested_in) if self.structs else ()
        return {each for site in found for each in self.linked_from(site)}

    def admit(self, site: Hashable, layout: Layout | None) -> None:
        """Widen the site's plan so that it can hold such an item."""
        for member in self.group(site):
            joined = self._join(self.layouts.get(member, layout), layout)
            if joined is None:
                self.changes += member not in self.real
                self.real.add(member)
            else:
                self.changes += joined != self.layouts.get(member)
                self.layouts[member] = joined

    def _join(self, a: Layout | None, b: Layout | None) -> Layout | None:
        if isinstance(a, Nested) and isinstance(b, Nested):
            if a.container_class != b.container_class:
                return None
            self.unite(a.site, b.site)
            return a
        if isinstance(a, Slot) and isinstance(b, Slot) and a.family == b.family:
            joined = a.join(b)
            return joined if len(joined.choices or ()) <= _MOST_CHOICES else None
        if isinstance(a, Slot | Mixed) or isinstance(b, Slot | Mixed):
            return mixed_join(a, b)
        if not (isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)):
            return None
        if (parts := all_laid_out([*map(self._join, a, b)])) is None:
            return None
        return Identified(parts) if Identified in (type(a), type(b)) else parts

    def restart_as_real(self, site: Hashable) -> RestartCapture:
        self.admit(site, None)
        return RestartCapture()
