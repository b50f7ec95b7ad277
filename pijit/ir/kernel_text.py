"""A kernel as text. Operands are `$0`, `$1`..., results `r0`..., and scratch arrays `s0`..."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from pijit.ir.graph import Value
from pijit.ir.kernel_nodes import TURN, Kind, Node

if TYPE_CHECKING:
    from pijit.ir.kernel import Kernel, Sink, Sweep

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<"}
_LONGEST_INLINE = 60


def format_kernel(kernel: Kernel) -> list[str]:
    groups = {"$": kernel.inputs, "r": kernel.outputs, "s": kernel.scratch}
    names = {v: f"{prefix}{n}" for prefix, values in groups.items() for n, v in enumerate(values)}
    texts = [list(_sweep(sweep, names)) for sweep in kernel.sweeps]
    if repeat := kernel.repeat:
        counter, step, turns, once = repeat
        repeated = ["    " + line for text in texts[once:] for line in text]
        texts[once:] = [[f"{names[turns]} times, adding {step} to {names[counter]}:", *repeated]]
    return [line for text in texts for line in text]


def _sweep(sweep: Sweep, names: Mapping[Value, str]) -> Iterator[str]:
    uses = Counter(child for node in sweep.nodes for child in node.children)
    uses.update(root for sink in sweep.sinks for root in sink.roots)
    texts: dict[Node, str] = {}
    lines: list[str] = []
    for node in sweep.nodes:
        text = _expression(node, texts, names)
        is_shared = uses[node] > 1 and node.kind in (Kind.APPLY, Kind.FOLD, Kind.SEARCH)
        if is_shared or len(text) > _LONGEST_INLINE:
            lines.append(f"t{len(lines)} = {text}")
            text = f"t{len(lines) - 1}"
        texts[node] = text
    loops = ", ".join(f"i{n} < {texts[extent]}" for n, extent in enumerate(sweep.extents))
    yield f"for {loops}:" if loops else "once:"
    for line in lines + [_sink(sink, texts, names) for sink in sweep.sinks]:
        yield "    " + line


def _sink(sink: Sink, texts: Mapping[Node, str], names: Mapping[Value, str]) -> str:
    words = [sink.mode.name.lower(), sink.kind]
    if sink.target is not None:
        indices = ", ".join(texts[index] for index in sink.indices)
        words += [names[sink.target] + (f"[{indices}]" if indices else ""), "<-"]
    words += [texts[sink.value], f"if {texts[sink.guard]}" if sink.guard else ""]
    return " ".join(filter(None, words))


def _expression(node: Node, texts: Mapping[Node, str], names: Mapping[Value, str]) -> str:
    args = [texts[arg] for arg in node.args]
    match node.kind:
        case Kind.CONSTANT:
            return str(node.data)
        case Kind.SCALAR:
            return names[node.data]
        case Kind.SIZE:
            return f"{names[node.data[0]]}.shape[{node.data[1]}]"
        case Kind.AXIS:
            return "k" if node is TURN else f"i{node.data}"
        case Kind.SUM:
            coefficients, offset = node.data
            parts = [a if c == 1 else f"{c}*{a}" for a, c in zip(args, coefficients, strict=True)]
            return f"({' + '.join(parts + [str(offset)] * bool(offset))})".replace("+ -", "- ")
        case Kind.PRODUCT:
            return "*".join(args)
        case Kind.LOAD:
            return f"{names[node.data]}[{', '.join(args)}]"
        case Kind.FOLD:
            return f"{node.data[0]}({args[1]} for k < {args[0]})"
        case Kind.SEARCH:
            return f"searchsorted({names[node.data[0]]}, {args[0]})"
    name, attrs = node.data
    if name in _OPERATORS:
        return f"({args[0]} {_OPERATORS[name]} {args[1]})"
    return f"{node.dtype if name == 'cast' else dict(attrs).get('name', name)}({', '.join(args)})"
