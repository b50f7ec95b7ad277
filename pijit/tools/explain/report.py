"""The report that `explain` gives. Rich is imported only when one is shown."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pijit.tools.explain.findings import ReportData


class Report(ReportData):
    """What became of one function. Print it, or use `show` for more, or `to_html` for all."""

    def show(
        self,
        *,
        guards: bool = False,
        facts: bool = False,
        shapes: bool = False,
        ir: bool = False,
        nodes: bool = False,
    ) -> None:
        """Print in colour, with the guards, ConstantInfo, symbolic shapes, IR or nodes if asked."""
        from pijit.tools.explain import terminal

        terminal.show(terminal.rendered(self, terminal.Extras(guards, facts, shapes, ir, nodes)))

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """One page that needs no other file. It is also written to `path`, if that is given."""
        from pijit.tools.explain.page import page

        text = page([self])
        if path is not None:
            Path(path).write_text(text, encoding="utf-8", errors="backslashreplace")
        return text

    def __repr__(self) -> str:
        from pijit.tools.explain import terminal

        return terminal.plain_text(self.__rich__())

    def __rich__(self) -> Any:
        from pijit.tools.explain import terminal

        return terminal.rendered(self, terminal.Extras())

    def _repr_html_(self) -> str:
        from pijit.tools.explain import terminal

        return terminal.notebook_html(self.__rich__())
