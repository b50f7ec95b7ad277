"""A function's loaded artifacts, and their places in the tables that C searches."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable
from typing import Any

from pijit.driver.artifact import Artifact
from pijit.runtime import _native
from pijit.runtime.guards import Guards
from pijit.runtime.locking import compile_lock, is_optimising


class Variant:
    """A loaded artifact. With no `executable`, the calls that its guards admit run in CPython.

    A function's own table is the function, which is held weakly so that it can die at once. A
    table's methods are taken from its class, since users set attributes on functions.
    """

    def __init__(self, table: Any, artifact: Artifact[Any], executable: Any) -> None:
        is_function = isinstance(table, _native.CallTable)
        self.find_table: Callable[[], Any] = weakref.ref(table) if is_function else lambda: table
        self.artifact, self.guards, self.executable = artifact, artifact.guards.load(), executable
        self.taken = collections.Counter[int]()

    @property
    def table(self) -> Any:
        return self.find_table()

    def uninstall(self) -> None:
        if (table := self.table) is not None:
            type(table).remove(table, self.guards)

    def is_superseded(self, arguments: tuple[Any, ...]) -> bool:
        """Whether it turns this call away for a function or class that is no longer the one."""
        failure = self.guards.first_failure(arguments)
        return failure is not None and self.artifact.guards.tests_old_definition(failure)


class Variants(list[Variant]):
    """Oldest first. `cause` says why the last one was dropped."""

    def __init__(self, on_exit: Callable[..., Any]) -> None:
        self._on_exit = on_exit
        self._admits_all = Guards().finish().load()
        self.cause: str | None = None

    def of(self, table: Any) -> list[Variant]:
        return [variant for variant in self if variant.table is table]

    def install(self, variant: Variant) -> None:
        on_exit = functools.partial(self._on_exit, variant)
        if (table := variant.table) is not None:
            type(table).add(table, variant.guards, variant.executable, on_exit)

    def drop(self, variant: Variant, cause: str | None) -> None:
        if is_optimising():
            return  # its next exit on another thread will drop it
        with compile_lock():
            if variant in self:
                self.remove(variant)
                variant.uninstall()
                self.cause = cause

    def silence(self, table: Any) -> None:
        """Whatever no variant admits now runs in CPython, with no miss."""
        kept = self.of(table)
        table.runs_in_cpython = not any(variant.executable for variant in kept)
        type(table).add(table, self._admits_all, None, None)
        for variant in kept:
            self.install(variant)

    def unsilence(self, table: Any) -> None:
        table.runs_in_cpython = False
        type(table).remove(table, self._admits_all)

    def close(self, function: _native.CallTable) -> None:
        """The collector may have cleared the weak references to a function that is revived."""
        for variant in self:
            if variant.table is None:
                variant.find_table = lambda: function
            variant.uninstall()
        self.clear()
