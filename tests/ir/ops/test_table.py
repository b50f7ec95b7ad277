"""A row must say what soundness needs, and every op or attribute that the code names exists."""

import ast
import importlib
import re
from pathlib import Path

import pytest

import pijit
from pijit.errors import CompilerError
from pijit.ir.ops import OPS
from pijit.ir.ops.table import Effect, NoRule, Place, Row, define, gives
from pijit.ir.parser import parse_graph
from pijit.ir.verifier import verify

# Functions whose first argument names an op to make, and those whose later ones name ops.
MAKERS = {"Op", "make", "emit", "value", "term", "do"}
MATCHERS = {"made_by", "_named"}
# Sharding's nodes may also be steps that it lowers to ops, and code generation has two of its own.
PSEUDO_OPS = {
    *(
        "joined",
        "prefix",
        "axis_call",
        "loop",
        "carried_scan",
        "filter",
        "partial_scatter",
        "scattered",
        "update",
    ),
    *("row_gather", "row_scatter", "multiply_add", "elementwise"),
}
# Variables whose `name` is not an op's.
NOT_OPS = re.compile(r"purity|dtype|beside|instruction|parameter|flavour")


@pytest.mark.parametrize(
    ("properties", "fault"),
    [
        ({"effect": Effect.WRITES}, "WRITES exactly"),
        ({"effect": Effect.WRITES_HEAP, "writes": (Place.ELEMENTS,)}, "WRITES exactly"),
        ({"effect": Effect.WRITES_HEAP}, "WRITES_HEAP exactly"),
        ({"writes": (Place.CELLS,)}, "WRITES_HEAP exactly"),
        ({"derivative": NoRule.UNSAID}, "needs a derivative"),
    ],
)
def test_a_row_that_leaves_out_what_soundness_needs_is_refused(properties, fault):
    with pytest.raises(ValueError, match=fault):
        define(Row("forgetful", gives(), print, **{"derivative": NoRule.DISCRETE, **properties}))
    assert "forgetful" not in OPS


def test_the_verifier_refuses_a_misspelt_attribute():
    graph = parse_graph("b(%i: int64):\n%j = bound %i, 3 {warps=False} else BOUNDS s()\nreturn")
    with pytest.raises(CompilerError, match="no attribute warps"):
        verify(graph)


def strings_in(node, namespace):
    """The literals of an expression, and the strings in the module's tables that it names."""
    match node:
        case ast.Constant(str() as text):
            yield text
        case ast.Name(name) if isinstance(namespace.get(name), tuple | set | frozenset | dict):
            yield from (item for item in namespace[name] if isinstance(item, str))
        case ast.Tuple() | ast.Set() | ast.Starred() | ast.BinOp():
            for child in ast.iter_child_nodes(node):
                yield from strings_in(child, namespace)
        case ast.IfExp(_, first, second):
            yield from strings_in(ast.Tuple([first, second]), namespace)


def op_names_in(node):
    """The expressions within one node that stand for the names of ops."""
    match node:
        case ast.Compare(ast.Attribute(owner, "name"), _, others):
            return [] if NOT_OPS.search(ast.unparse(owner)) else others
        case ast.Subscript(table, ast.Attribute(ast.Name("op"), "name")):
            return [table]
        case ast.Call(ast.Attribute(table, "get"), [ast.Attribute(ast.Name("op"), "name"), *_]):
            return [table]
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [first, *rest]):
            return [first] if name in MAKERS else rest if name in MATCHERS else []
    return []


def attribute_keys_in(node):
    match node:
        case (
            ast.Subscript(ast.Attribute(_, "attrs"), key)
            | ast.Call(ast.Attribute(ast.Attribute(_, "attrs"), "get"), [key, *_])
            | ast.Compare(key, _, [ast.Attribute(_, "attrs")])
        ):
            return [key]
    return []


def unknown_strings(source, namespace, expressions_in, known):
    return {
        text
        for node in ast.walk(ast.parse(source))
        for expression in expressions_in(node)
        for text in strings_in(expression, namespace)
        if text not in known
    }


def test_the_search_finds_misspelt_names():
    source = 'op.name == "lod" or made_by(v, "add", "ad") or op.name in TABLE or b.emit("stor")'
    found = unknown_strings(source, {"TABLE": {"size": 1, "sise": 2}}, op_names_in, OPS)
    assert found == {"lod", "ad", "sise", "stor"}


def test_every_op_and_attribute_that_the_package_names_exists():
    keys = {key for row in OPS.values() for key in row.attrs} | {"kernel", "schedule", "op", "cuts"}
    keys |= {"loop", "labels", "result"}
    root, unknown = Path(pijit.__file__).parent, {}
    for path in root.rglob("*.py"):
        source = path.read_text()
        if not re.search(r"^from pijit\.ir|\bop\.name\b", source, re.MULTILINE):
            continue
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        namespace = vars(importlib.import_module(module.removesuffix(".__init__")))
        found = unknown_strings(source, namespace, op_names_in, {*OPS, *PSEUDO_OPS})
        if found := found | unknown_strings(source, namespace, attribute_keys_in, keys):
            unknown[module] = found
    assert unknown == {}, "misspelt, or the `name` of something else that belongs in NOT_OPS"
