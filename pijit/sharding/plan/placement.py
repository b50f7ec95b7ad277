"""Where the pieces of a computed array lie, and how a task comes by a box of it."""

from __future__ import annotations

import math

import numpy as np

from pijit.ir.types import fresh
from pijit.sharding.graph.nodes import Node
from pijit.sharding.graph.splits import Box, hull, meet, shape_of, whole_box, within
from pijit.sharding.graph.trace import SMALL
from pijit.sharding.run.task import Assembly, Chunk, Given, Part, Source, Storage, Task


def storage_of(node: Node) -> Storage:
    """A value that the caller holds is one chunk, given by a task that does nothing else."""
    if node.storage is None:
        node.storage = Storage([Chunk(whole_box(node.shape), Task("given", Given(node.value)))])
    return node.storage


class Reader:
    """Collects the inputs of one task. All it will read is announced before any is asked for."""

    def __init__(self) -> None:
        self.inputs: dict[Task, int] = {}
        self._needs: dict[Chunk, Box] = {}

    def announce(self, node: Node, box: Box) -> None:
        if not _is_inline(node, box):
            for chunk in storage_of(node).meeting(box):
                part = meet(chunk.box, box)
                self._needs[chunk] = hull(self._needs.get(chunk, part), part)

    def source(self, node: Node, box: Box) -> Source:
        if _is_inline(node, box):
            if 0 in shape_of(box):
                return Given(np.empty(shape_of(box), node.dtype))
            return Given(node.value[slices(box)] if box else node.value)
        chunks = [self._trimmed(node, chunk) for chunk in storage_of(node).meeting(box)]
        parts = []
        for chunk in chunks:
            part = meet(chunk.box, box)
            number = self.inputs.setdefault(chunk.task, len(self.inputs))
            inner = None if part == chunk.box else within(part, chunk.box)
            parts.append((within(part, box), _part(number, node, chunk, inner)))
        if len(parts) == 1:
            return parts[0][1]
        return Assembly(fresh(node.dtype, shape_of(box), node.order), tuple(parts))

    def _trimmed(self, node: Node, chunk: Chunk) -> Chunk:
        """A halo is cut from its chunk where that lies, so that only the halo travels."""
        box, work, trimmed = self._needs[chunk], chunk.task.work, storage_of(node).trimmed
        is_given = isinstance(work, Given)
        share = math.prod(shape_of(box)) / math.prod(shape_of(chunk.box))
        if share == 1 or chunk.task.is_light or (share > 0.5 and not is_given):
            return chunk
        if (chunk, box) not in trimmed:
            inner = within(box, chunk.box)
            if isinstance(work, Given):
                task = Task("given", Given(work.value[slices(inner)]))
            else:
                task = Task("halo", _part(0, node, chunk, inner), [chunk.task], chunk.task.stage)
            trimmed[chunk, box] = Chunk(box, task)
        return trimmed[chunk, box]


def _part(number: int, node: Node, chunk: Chunk, box: Box | None) -> Part:
    promised = None if chunk.task.work else fresh(node.dtype, shape_of(chunk.box))
    return Part(number, chunk.position, box, promised)


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(start, stop) for start, stop in box)


def _is_inline(node: Node, box: Box) -> bool:
    return 0 in shape_of(box) or (node.is_known and node.nbytes <= SMALL)


def task_for(node: Node, box: Box) -> Task:
    """A task whose result is just this box of the node."""
    reader = Reader()
    reader.announce(node, box)
    source, inputs = reader.source(node, box), list(reader.inputs)
    if isinstance(source, Part) and source.position is None and source.box is None:
        return inputs[0]
    return Task("gather" if len(inputs) > 1 else "take", source, inputs, node.stage, node.is_light)
