"""Liveness of origins: finds which of them a program could see, so that the rest cost nothing.

Most origins are never asked for. `Origins.review` finds the ones that are boxed or compared, and
takes the others out of the snapshots, after which they are dead code. A container gets a field for
its items' origins only if an item that has one is seen to go in and come out.
"""

from __future__ import annotations

import cmath
import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from pijit.capture.observable.origins import NO_ORIGIN, numbers_in, origin_of, sort_of
from pijit.capture.restart_plans import Plans
from pijit.capture.values.nodes import Compound, Constant, NumberNode, ValueNode
from pijit.ir.analysis.aliases import sources_of
from pijit.ir.analysis.control_flow import reach
from pijit.ir.graph import Graph, Value
from pijit.ir.types import FLOAT, OBJECT


class Origins:
    """What one capture has done with origins.

    `all_matter` once CPython may take over and compare what capture has not seen. `copies_floats`
    once a float that has no origin is held in two places, and `boxed` has the sorts of value
    that were given an origin late, when they may have had copies already. A derivative boxes
    every number afresh, so one that `compares_in_derivative` must not also lose an origin that way.
    """

    def __init__(self, plans: Plans, loose_inputs: set[Value], sentinels: set[Value]) -> None:
        self._plans, self._sentinels = plans, sentinels
        self.all_matter = self.copies_floats = self.seeks_floats = False
        self.compares_in_derivative = self.loses_in_derivative = False
        self.compared_arrays: set[Value] = set()  # by a derivative
        self.boxed: set[Hashable] = set()
        self.compared: set[Hashable] = set()
        self.loose_inputs: set[Value] = loose_inputs
        self._used: set[Value] = set()
        self._shown: set[Value] = set()
        self._shown_sites: set[Hashable] = set()
        self._reads: dict[Value, Hashable] = {}
        self._stored: dict[Hashable, set[Value]] = collections.defaultdict(set)
        self._given_origins: set[Hashable] = set()
        self._given_keys: set[Hashable] = set()
        self._read_keys: set[Hashable] = set()
        self._given_tuples: set[Hashable] = set()
        self._given_copies: set[Hashable] = set()

    def is_followed(self, node: ValueNode, boxes: Mapping[Any, Value]) -> bool:
        """Whether a number or tuple has an origin that is worth taking along when it is copied.

        A function that compares nothing leaves only its caller to ask. That one cannot know a
        literal float, and looks for an integer only if it is a global's, as a sentinel is.
        """
        is_literal = isinstance(node, Constant) and type(node.value) in (bool, int)
        if is_literal and not self._plans.compares_values:
            return False
        if (origin := origin_of(node, boxes)) is None:
            return False
        if isinstance(node, Compound) or self._plans.compares_values:
            return sort_of(node) is not None
        if isinstance(node, NumberNode) and sort_of(node) is int:
            return origin in self._sentinels or origin is node.maybe_origin
        if sort_of(node) is not float:
            return False
        return not (isinstance(node, Constant) and cmath.isfinite(node.value))

    def use(self, *origins: Value) -> None:
        self._used.update(origins)

    def show(self, node: ValueNode) -> None:
        """Python is given the number or tuple, which may have been an item of a container."""
        self._shown.update(n.value for n in numbers_in(node) if isinstance(n, NumberNode))

    def show_items(self, site: Hashable) -> None:
        self._shown_sites.add(site)

    def note_read(self, site: Hashable, fields: Iterable[Value]) -> None:
        self._reads.update(dict.fromkeys(fields, site))

    def note_stored(self, site: Hashable, fields: Sequence[Value], has_origin: bool) -> None:
        self._stored[site].update(fields)
        self._used.update(field for field in fields if field.type == OBJECT)
        if has_origin:
            self._given_origins.add(site)

    def note_key(self, site: Hashable) -> None:
        """A key that has an origin goes into a dict or set."""
        self._given_keys.add(site)

    def note_keys_read(self, site: Hashable) -> None:
        self._read_keys.add(site)

    def note_tuple(self, site: Hashable, *, is_copy: bool) -> None:
        """A tuple goes into a container. If it `is_copy`, it is also still held elsewhere."""
        self._given_tuples.add(site)
        if is_copy:
            self._given_copies.add(site)

    def review(self, graph: Graph) -> None:
        """Once the graph is whole, plan again if an identity was lost that could be seen."""
        plans, arguments = self._plans, graph.arguments()
        for op in graph.ops():
            if op.name == "select_object" or (op.name == "where" and op.result.type == FLOAT):
                arguments[op.result] = list(op.operands[1:])
        if self.seeks_floats and not plans.seeks_floats:
            plans.seeks_floats = True
            plans.is_stale |= self.copies_floats
        if late := (self.boxed & self.compared) - plans.real_values:
            plans.real_values |= late
            plans.is_stale = True
        self.all_matter |= plans.compares_values or plans.seeks_floats
        self._review_containers(arguments)
        if not plans.is_stale:
            self._loosen_snapshots(graph, arguments)

    def _review_containers(self, arguments: Mapping[Value, list[Value]]) -> None:
        if not (self._given_origins or self._given_tuples or self._given_keys):
            return
        plans = self._plans

        def sites_of(values: Iterable[Value]) -> set[Hashable]:
            sources = (source for value in values for source in sources_of(value, arguments))
            return {self._reads[source] for source in sources if source in self._reads}

        feeders = {site: sites_of(values) for site, values in self._stored.items()}
        shown = set(self._stored) if self.all_matter else self._shown_sites | sites_of(self._shown)
        needed = reach(
            shown, lambda site: (*plans.group(site), *feeders.get(site, ()), *plans.nested_in(site))
        )
        returned = {each for site in self._shown_sites for each in plans.group(site)}
        copied = sites_of(self._shown).union(*(feeders.get(site, ()) for site in returned))
        if shared := (returned & self._given_tuples & (self._given_copies | copied)) - plans.shared:
            plans.shared |= shared
            self._given_origins |= shared
            plans.is_stale = True
        open_sites = reach(
            needed if self.all_matter else self._shown_sites | self._read_keys,
            lambda site: (*plans.group(site), *plans.nested_in(site)),
        )
        if keyed := (needed & open_sites & self._given_keys) - plans.identified_keys:
            plans.identified_keys |= keyed
            plans.is_stale = True
        if found := (needed & self._given_origins) - plans.identified:
            # What is taken out of these has an origin, and may go into the others.
            plans.identified |= needed if any(found & each for each in feeders.values()) else found
            plans.is_stale = True

    def _loosen_snapshots(self, graph: Graph, arguments: Mapping[Value, list[Value]]) -> None:
        snapshots = {op.exit.snapshot for op in graph.ops() if op.exit}
        loose = [snapshot.state.loose for snapshot in snapshots if self.all_matter]
        used = reach(self._used.union(*loose), lambda value: arguments.get(value, ()))
        for snapshot in snapshots:
            if idle := snapshot.state.loose - used:
                count = len(snapshot.state.values)  # an exit may have added one to learn from
                held = (NO_ORIGIN if value in idle else value for value in snapshot.values[:count])
                snapshot.values = (*held, *snapshot.values[count:])
        graph.replace(dict.fromkeys(self.loose_inputs - used, NO_ORIGIN))
        self.loose_inputs -= used
