"""Draws a graph as SVG: one column of blocks, with branches to its right and loops to its left."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from html import escape

from pijit.errors import Location
from pijit.fusion.cpu_schedule import is_threaded
from pijit.ir.graph import Block, Graph, Op
from pijit.tools.explain.line_marks import Mark, lines_of, mark_of
from pijit.tools.units import counted

_WIDTH, _ROW, _HEADING, _MARGIN, _GAP, _LANE = 330, 26, 22, 8, 24, 14
_LONGEST_LABEL = 42

Attribute = Callable[[Iterable[Location]], str]


@dataclass(frozen=True)
class _Item:
    """A kernel, a call, or a run of plain ops."""

    label: str
    mark: Mark
    origins: frozenset[Location]


def _label(op: Op, numbers: dict[Op, int]) -> str:
    if op.name == "kernel":
        count = counted(op.attrs["kernel"].operations, "operation")
        return f"kernel {numbers[op]}: {count}" + (", threaded" if is_threaded(op) else "")
    if op.name == "leave" and op.exit:
        return f"to CPython: {op.exit.detail or op.exit.reason.cause}"
    return op.exit.detail if op.exit and op.exit.detail else op.name


def _items(block: Block, numbers: dict[Op, int]) -> Iterator[_Item]:
    for mark, group in itertools.groupby((op for op in block.ops if op.name != "jump"), mark_of):
        ops = list(group)
        if mark:
            yield from (_Item(_label(op, numbers), mark, lines_of(op)) for op in ops)
        else:
            names = ", ".join(dict.fromkeys(op.name for op in ops))
            yield _Item(names, Mark.NATIVE, frozenset().union(*map(lines_of, ops)))


def _lanes(spans: list[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """For each edge, how far out it runs: past every shorter one that it overlaps."""
    lanes: dict[tuple[int, int], int] = {}
    for span in sorted(spans, key=lambda span: abs(span[0] - span[1])):
        taken = (n for s, n in lanes.items() if min(s) <= max(span) and min(span) <= max(s))
        lanes[span] = max(taken, default=0) + 1
    return lanes


def _box(item: _Item, x: int, y: int, attribute: Attribute) -> str:
    is_long = len(item.label) > _LONGEST_LABEL
    label = item.label[: _LONGEST_LABEL - 1] + "…" if is_long else item.label
    return (
        f'<g class="item {item.mark.name.lower()}"{attribute(item.origins)}>'
        f"<title>{escape(item.label)}</title>"
        f'<rect x="{x}" y="{y}" width="{_WIDTH - 2 * _MARGIN}" height="{_ROW - 4}" rx="4"/>'
        f'<text x="{x + 6}" y="{y + 15}">{escape(label)}</text></g>'
    )


def _arrow(path: str, x: int, y: int, head: str) -> str:
    return f'<path class="edge" d="{path}"/><path class="head" d="M{x} {y}{head}z"/>'


def drawing(graph: Graph, first_kernel: int, attribute: Attribute) -> str:
    blocks = graph.blocks()
    position = {block: n for n, block in enumerate(blocks)}
    kernels = (op for op in graph.ops() if op.name == "kernel")
    numbers = {op: n for n, op in enumerate(kernels, first_kernel)}
    edges = sorted({(position[b], position[target]) for b in blocks for target in b.successors})
    back = _lanes([(a, b) for a, b in edges if b <= a])
    forward = _lanes([(a, b) for a, b in edges if b > a + 1])
    left = _LANE * (max(back.values(), default=0) + 1)
    right, middle = left + _WIDTH, left + _WIDTH // 2
    parts, tops, bottoms, y = [], [], [], 2
    for number, block in enumerate(blocks):
        items = list(_items(block, numbers))
        height = _HEADING + _ROW * len(items) + 4
        is_header = any(target == number for _, target in back)
        title = f"b{number} (loop)" if is_header else f"b{number}"
        parts.append(f'<rect x="{left}" y="{y}" width="{_WIDTH}" height="{height}" rx="6"/>')
        parts.append(f'<text class="label" x="{left + _MARGIN}" y="{y + 15}">{title}</text>')
        for row, item in enumerate(items):
            parts.append(_box(item, left + _MARGIN, y + _HEADING + _ROW * row, attribute))
        tops.append(y)
        bottoms.append(y + height)
        y += height + _GAP
    for a, b in edges:
        start, end = bottoms[a] - 7, tops[b] + 9
        if (a, b) in back:
            path = f"M{left} {start}h{-_LANE * back[a, b]}V{end}H{left}"
            parts.append(_arrow(path, left, end, "l-7 -4v8"))
        elif (a, b) in forward:
            path = f"M{right} {start}h{_LANE * forward[a, b]}V{end}H{right}"
            parts.append(_arrow(path, right, end, "l7 -4v8"))
        else:
            parts.append(_arrow(f"M{middle} {bottoms[a]}V{tops[b]}", middle, tops[b], "l-4 -7h8"))
    width = right + _LANE * (max(forward.values(), default=0) + 1)
    size = f'viewBox="0 0 {width} {y - _GAP + 2}" width="{width}"'
    return f'<svg {size} role="img" aria-label="the graph">{"".join(parts)}</svg>'
