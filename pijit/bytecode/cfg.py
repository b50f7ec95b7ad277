"""The blocks, loops and live variables of decoded code."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

from pijit.bytecode.decode import Decoded
from pijit.bytecode.instructions import Instruction, Opcode
from pijit.bytecode.versions import stack_effect
from pijit.records import dataclass

_ENDS = frozenset({Opcode.RETURN, Opcode.RAISE, Opcode.JUMP})
_WRITES = frozenset({Opcode.STORE_LOCAL, Opcode.DELETE_LOCAL, Opcode.TAKE_LOCAL, Opcode.MAKE_CELL})
_KILLS = frozenset({Opcode.STORE_LOCAL, Opcode.TAKE_LOCAL})
_READS = _WRITES - _KILLS | {Opcode.LOAD_LOCAL, Opcode.LOAD_CELL, Opcode.STORE_CELL}
_FRAME_BUILTINS = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})
# Libraries such as pandas and numexpr look up the names in a string in their caller's frame.
EVALUATORS = frozenset({"eval", "query", "evaluate"})
_FRAME_NAMES = frozenset({"_getframe", "currentframe", "f_locals", "f_back", "set_trace"})


@dataclass(frozen=True, eq=False)
class Region:
    """The function or a natural loop. Blocks go by the index of their first instruction.

    `parts` are its own blocks and its inner loops in topological order, back edges ignored and
    the header first. `blocks` and `stored` take in the inner loops too, as does
    `builds`, which says that it yields or adds to a comprehension's result.
    """

    header: int
    parts: tuple[int | Region, ...]
    blocks: frozenset[int]
    stored: frozenset[str]
    builds: bool

    def loops(self) -> Iterator[Region]:
        """Every loop inside, outer ones first."""
        for part in self.parts:
            if isinstance(part, Region):
                yield part
                yield from part.loops()


@dataclass(frozen=True, eq=False)
class Flow:
    """Control flow over normal edges: code that only a handler reaches is in no block."""

    starts: frozenset[int]
    body: Region
    looks_at_frame: bool
    irreducible: bool
    block_of: dict[int, int]
    liveness: tuple[frozenset[str], ...]

    def live(self, index: int) -> frozenset[str]:
        """The locals that may be read from this instruction on, by handlers too."""
        return self.liveness[index]


_FLOWS: weakref.WeakKeyDictionary[Decoded, Flow] = weakref.WeakKeyDictionary()


def flow(decoded: Decoded) -> Flow:
    if decoded not in _FLOWS:
        _FLOWS[decoded] = _analyse(decoded)
    return _FLOWS[decoded]


def successors(instructions: Sequence[Instruction], index: int) -> list[int]:
    instruction = instructions[index]
    following = [] if instruction.opcode in _ENDS else [index + 1]
    return following if instruction.target is None else [*following, instruction.target]


def after_yields(decoded: Decoded) -> list[int]:
    """Where a generator goes on when it is resumed, other than in a `yield from`."""
    steps, reached = decoded.instructions, flow(decoded).block_of
    yields = (n for n, step in enumerate(steps) if step.opcode is Opcode.YIELD and n in reached)
    return [n + 2 for n in yields if steps[n - 1].opcode is not Opcode.SEND]


def stack_changes(decoded: Decoded, index: int) -> Iterator[tuple[int, int]]:
    """Each successor, and how much deeper the stack is there."""
    instruction, real = decoded.instructions[index], decoded.steps[index].real
    if instruction.opcode not in _ENDS:
        yield index + 1, stack_effect(real, jump=False)
    if instruction.target is not None:
        is_loop = instruction.opcode is Opcode.FOR_ITER
        yield instruction.target, -instruction.arg[1] if is_loop else stack_effect(real, jump=True)


def _blocks(instructions: Sequence[Instruction]) -> dict[int, range]:
    reached, starts, pending = {0}, {0}, [0]
    while pending:
        index = pending.pop()
        following = successors(instructions, index)
        if instructions[index].target is not None:
            starts.update(following)
        pending += [each for each in following if each not in reached]
        reached.update(following)
    blocks = {}
    for start in starts:
        end = start + 1
        while end not in starts and successors(instructions, end - 1) == [end]:
            end += 1
        blocks[start] = range(start, end)
    return blocks


def _reverse_postorder(edges: dict[int, list[int]]) -> list[int]:
    """Later successors are searched first, which keeps the result close to source order."""
    order, seen, path = [], {0}, [(0, sorted(edges[0]))]
    while path:
        block, waiting = path[-1]
        if not waiting:
            order.append(block)
            path.pop()
        elif (successor := waiting.pop()) not in seen:
            seen.add(successor)
            path.append((successor, sorted(edges[successor])))
    return order[::-1]


def _natural_loops(
    edges: dict[int, list[int]], order: list[int]
) -> tuple[dict[int, set[int]], bool]:
    """The blocks of each loop by header, and whether some cycle has two entries."""
    rank = {block: number for number, block in enumerate(order)}
    predecessors: dict[int, list[int]] = {block: [] for block in order}
    for block in order:
        for successor in edges[block]:
            predecessors[successor].append(block)
    loops, irreducible = {}, False
    for header in order:
        pending = [block for block in predecessors[header] if rank[block] >= rank[header]]
        if not pending:
            continue
        members = {header}
        while pending:
            if (block := pending.pop()) not in members:
                members.add(block)
                pending += predecessors[block]
        # Walking back reaches the entry exactly when the header does not dominate its back edges.
        if 0 in members:
            irreducible = True
        else:
            loops[header] = members
    return loops, irreducible


def _region(
    order: list[int], loops: dict[int, set[int]], steps: Mapping[int, Sequence[Instruction]]
) -> Region:
    parts: list[int | Region] = [order[0]]
    nested: set[int] = set()
    for block in order[1:]:
        if block in nested:
            continue
        if block in loops:
            nested |= loops[block]
            parts.append(_region([each for each in order if each in loops[block]], loops, steps))
        else:
            parts.append(block)
    inside = [step for block in order for step in steps[block]]
    stored = frozenset(step.arg for step in inside if step.opcode in _WRITES)
    builds = any(step.opcode in (Opcode.ADD_TO, Opcode.YIELD) for step in inside)
    return Region(order[0], tuple(parts), frozenset(order), stored, builds)


def shares_a_copy_of_locals(decoded: Decoded) -> bool:
    """Whether the function may keep something in the dict that `locals()` gives, as `exec` does.

    Before 3.13 each frame has one such dict, which would not follow it into native code. At a
    module's top level it is the module's own.
    """
    if not decoded.code.co_flags & inspect.CO_OPTIMIZED:
        return False
    loads = [step.arg for step in decoded.instructions if step.opcode is Opcode.LOAD_GLOBAL]
    uses = [name for name in loads if name in _FRAME_BUILTINS]
    return sys.version_info < (3, 13) and ("exec" in uses or len(uses) > 1)


def reads_signatures(code: CodeType) -> bool:
    """Whether it asks a frame for its parameters, which a fake or a resumed frame lacks."""
    names = code.co_names
    return "getargvalues" in names or ("f_code" in names and "co_varnames" in names)


def _looks_at_frame(instruction: Instruction) -> bool:
    if instruction.opcode is Opcode.LOAD_GLOBAL:
        return instruction.arg in _FRAME_BUILTINS or instruction.arg in _FRAME_NAMES
    named = instruction.opcode in (Opcode.LOAD_ATTRIBUTE, Opcode.IMPORT_FROM)
    return named and (instruction.arg in _FRAME_NAMES or instruction.arg == "locals")


def _reads(decoded: Decoded, instruction: Instruction) -> frozenset[str]:
    if instruction.opcode in _READS:
        return frozenset({instruction.arg})
    if instruction.opcode is Opcode.UNSUPPORTED and "DEREF" in instruction.arg:
        return frozenset((*decoded.code.co_cellvars, *decoded.free))
    is_global = instruction.opcode is Opcode.LOAD_GLOBAL
    if is_global and instruction.arg == "super" and "__class__" in decoded.free:
        # Called without arguments, it finds these two in the frame.
        return frozenset(("__class__", *decoded.parameters[:1]))
    return frozenset()


def _restores(decoded: Decoded, take: int) -> list[int]:
    """Where the value that an inlined comprehension put aside is stored again."""
    restores, seen, pending = [], set(), [(take + 1, 1)]
    while pending:
        index, from_top = pending.pop()
        instruction = decoded.instructions[index]
        if index in seen or from_top < 1:
            continue
        seen.add(index)
        if instruction.opcode is Opcode.STORE_LOCAL and from_top == 1:
            restores.append(index)
        elif instruction.opcode is Opcode.SWAP:
            from_top = {1: instruction.arg, instruction.arg: 1}.get(from_top, from_top)
        pending += [(each, from_top + change) for each, change in stack_changes(decoded, index)]
    return restores


class _Transfer(NamedTuple):
    """What one instruction does to the live locals, each of which is a bit."""

    number: int
    following: list[int]
    reads: int
    kills: int
    restores: list[int]
    handler: int | None


@functools.lru_cache(maxsize=16)
def _transfers(decoded: Decoded) -> tuple[dict[str, int], list[_Transfer]]:
    """The bit of each local, and the transfer of each instruction, the last first."""
    bits = {name: 1 << number for number, name in enumerate(dict.fromkeys(decoded.slots))}
    transfers = []
    for index, each in enumerate(decoded.instructions):
        reads = sum(bits[name] for name in _reads(decoded, each))
        kills = bits[each.arg] if each.opcode in _KILLS else 0
        restores = _restores(decoded, index) if each.opcode is Opcode.TAKE_LOCAL else []
        following, handler = successors(decoded.instructions, index), decoded.steps[index].handler
        target = handler.target if handler else None
        transfers.append(_Transfer(index, following, reads, kills, restores, target))
    return bits, transfers[::-1]


def liveness(decoded: Decoded, inspected: Collection[int] = ()) -> tuple[frozenset[str], ...]:
    """The live locals at each instruction, if those that are `inspected` read every local."""
    bits, transfers = _transfers(decoded)
    live, everything = [0] * (len(decoded.instructions) + 1), (1 << len(bits)) - 1
    changed = True
    while changed:
        changed = False
        for index, following, reads, kills, restores, handler in transfers:
            mask = reads | everything if index in inspected else reads
            for each in following:
                mask |= live[each]
            if kills:
                # A local that is put aside is needed only if it is read once it is back.
                is_read = restores and any(live[store + 1] & kills for store in restores)
                mask = mask | kills if is_read else mask & ~kills
            if handler is not None:
                mask |= live[handler]
            if mask != live[index]:
                live[index], changed = mask, True
    sets = {mask: frozenset([n for n, bit in bits.items() if bit & mask]) for mask in set(live)}
    return tuple(map(sets.__getitem__, live))


def _analyse(decoded: Decoded) -> Flow:
    instructions = decoded.instructions
    blocks = _blocks(instructions)
    edges = {start: successors(instructions, span[-1]) for start, span in blocks.items()}
    order = _reverse_postorder(edges)
    loops, irreducible = _natural_loops(edges, order)
    steps = {start: instructions[start : span.stop] for start, span in blocks.items()}
    looks = any(map(_looks_at_frame, instructions))
    evaluates = any(i.opcode is Opcode.LOAD_ATTRIBUTE and i.arg in EVALUATORS for i in instructions)
    all_live = (frozenset(decoded.slots),) * len(instructions)
    return Flow(
        starts=frozenset(blocks),
        body=_region(order, loops, steps),
        looks_at_frame=looks,
        irreducible=irreducible,
        block_of={index: start for start, span in blocks.items() for index in span},
        liveness=all_live if looks or evaluates else liveness(decoded),
    )
