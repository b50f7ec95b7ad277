"""Writes a whole program from a seed, and cuts a failing one down."""

import ast
import copy
import math
import random
import re
import warnings
from textwrap import indent

from . import grammar
from .corners import CORNERS
from .generators import GENERATORS
from .grammar import CORE, LEAVES, LOCALS
from .structs import STRUCTS
from .surroundings import ONLY_NATIVE, SURROUNDINGS

THEMES = grammar.THEMES | CORNERS | SURROUNDINGS | GENERATORS | STRUCTS
NATIVE_MODES = "native", "magnified"
PARAMETERS = "a, b, m, i, x, xs, p"
_PART = re.compile(r"<(\w+)>")
_ONLY_IN_LOOPS = ("if <test>:\n    break", "if <test>:\n    continue")
_DTYPES = ["float64"] * 8 + ["int64"] * 3 + ["float32", "float32", "int32", "uint8", "int16"]
_SIZES = [2, 3, 3, 4, 4, 5, 5, 6, 9, 0, 1]
_LONG_SIZES = [17, 33, 67]
_INTEGERS = ["0", "1", "2", "3", "4", "7", "-1", "-5", "2**62", "np.int64(2)", "True"]
_FLOATS = ["0.5", "1.5", "-2.25", "3.0", "0.1", "0.0", "np.float64(1.5)", "2", "math.inf"]
_LINES = ["line(n, {})"] * 4 + ["line(2 * n, {})[::2]", "line(n, {})[::-1]"]
_ALIASES = ["a", "a[::-1]", "m[-1] if n else a", "m[:, 0] if n else a"]


class _Writer:
    """Each program keeps to a few themes, so that their forms meet each other often."""

    def __init__(self, chance, themes):
        self.chance, self.helpers, self.counters = chance, [], 0
        self.forms = {}
        for table in (CORE, *(THEMES[theme] for theme in themes)):
            for kind, forms in table.items():
                self.forms.setdefault(kind, []).append(forms)

    def phrase(self, kind, depth):
        if kind == "helper":
            name = self.chance.choice(self.helpers or ["(lambda *_: (1, 2.0))"])
            return self.fill(f"{name}(<A>, <array>, <M>, <int>, <float>, <L>, <P>)", 1)
        stops = depth <= 0 or kind not in self.forms or self.chance.random() < 0.25
        forms = LEAVES[kind] if stops and kind in LEAVES else self.chance.choice(self.forms[kind])
        if depth < -1:
            forms = [form for form in forms if f"<{kind}>" not in form]
        return self.fill(self.chance.choice(forms), depth - 1)

    def fill(self, form, depth):
        return _PART.sub(lambda part: self.phrase(part[1], depth), form)

    def statement(self, nesting, in_loop):
        chance = self.chance
        form = chance.choice(chance.choice(self.forms["statement"]))
        if in_loop and chance.random() < 0.12:
            form = chance.choice(_ONLY_IN_LOOPS)
        elif nesting <= 0 and ("<block>" in form or "<loop>" in form):
            return self.statement(nesting, in_loop)
        self.counters += "<counter>" in form
        lines = []
        for line in form.replace("<counter>", f"n{self.counters}").splitlines():
            if (word := line.lstrip()) in ("<block>", "<loop>"):
                body = self.block(chance.randint(1, 2), nesting - 1, in_loop or word == "<loop>")
                lines.append(indent(body, line.removesuffix(word)))
            else:
                lines.append(self.fill(line, chance.choice((1, 1, 2, 2, 3))))
        return "\n".join(lines)

    def block(self, length, nesting, in_loop=False):
        return "\n".join(self.statement(nesting, in_loop) for _ in range(length))

    def _outlasting_errors(self, block):
        """A long function would seldom get far, if any error ended it."""
        if self.chance.random() < 0.25:
            return block
        return f"try:\n{indent(block, '    ')}\nexcept Exception:\n    LOG.append('caught')"

    def function(self, name, length, nesting, result, lines=0):
        body = self.block(length, nesting)
        while body.count("\n") < lines:
            body += "\n" + self._outlasting_errors(self.block(length, nesting))
        if nesting > 1 and self.chance.random() < 0.4:
            body = "for n0 in range(len(xs)):\n" + indent(body, "    ")
        body += f"\nreturn {self.fill(result, 2)}"
        used = set(re.findall(r"\w+", body))
        first = [f"{v} = {self.chance.choice(ways)}" for v, ways in LOCALS.items() if v in used]
        text = "\n".join(["global G, H", *first, body])
        return f"def {name}({PARAMETERS}):\n{indent(text, '    ')}\n"


def _calls(chance, sizes):
    """Later calls differ from the first in a thing or two, as a guard might fail to notice."""

    def line():
        return f"{chance.choice(_DTYPES)!r}, {chance.randrange(99)}, {chance.random() < 0.08}"

    def matrix():
        return f"line(n * n, {line()}).reshape(n, n)" + chance.choice(("", "", ".T", "[::-1]"))

    ways = {
        "n": lambda: chance.choice(sizes),
        "m": matrix,
        "a": lambda: chance.choice(_LINES).format(line()),
        "b": lambda: chance.choice(_LINES * 2 + _ALIASES).format(line()),
        "i": lambda: chance.choice(_INTEGERS),
        "x": lambda: chance.choice(_FLOATS),
        "xs": lambda: [chance.randint(-3, 9) for _ in range(chance.randint(1, 4))],
        "G": lambda: chance.randint(-1, 5),
        "H": lambda: chance.choice(_FLOATS[:6]),
    }
    values = {name: way() for name, way in ways.items()}
    lines = ["global G, H", "LOG.clear(), TABLE.fill(1.5), RANDOM.seed(0)"]
    lines.append("KEPT[:] = Link(1, 0.5), Heavy(2, 1.5)")
    for _ in range(chance.randint(2, 4)):
        lines.append("; ".join(f"{name} = {value}" for name, value in values.items()))
        lines.append("yield a, b, m, i, x, xs, Point(2, 0.25, b)")
        values |= {name: ways[name]() for name in chance.sample(sorted(ways), chance.randint(0, 2))}
    return "def calls():\n" + indent("\n".join(lines), "    ") + "\n"


def program(seed, themes=None, longest=math.inf, mode="native", is_long=False, without=()):
    """Source that, after the prelude, defines `f` and `calls`, which yields arguments for it.

    No function has more than `longest` characters. If it `is_long`, `f` has 50 to 150 lines.
    """
    chance = random.Random(seed)
    choices = [each for each in THEMES if mode in NATIVE_MODES or each not in ONLY_NATIVE]
    choices = [each for each in choices if each not in without]
    themes = themes or chance.sample(sorted(choices), chance.randint(1, 3))
    while True:
        writer, functions = _Writer(chance, themes), []
        for number in range(chance.randint(1, 2) if "calls" in themes else 0):
            functions.append(writer.function(f"g{number}", 2, 1, "<int>, <float>"))
            writer.helpers.append(f"g{number}")
        nesting, result = chance.randint(1, 2), "i, j, k, x, y, <result>, <result>"
        lines = chance.randint(50, 130) if is_long else 0
        functions.append(writer.function("f", chance.randint(2, 5), nesting, result, lines))
        sizes = _SIZES + _LONG_SIZES * (nesting == 1)
        source = "\n".join([*functions, _calls(chance, sizes)])
        if max(map(len, functions)) <= longest and _compiles(source):
            return source


def _compiles(source):
    try:
        with warnings.catch_warnings(action="error"):
            return bool(compile(source, "program", "exec"))
    except (SyntaxError, SyntaxWarning):
        return False


def _replacements(node):
    if isinstance(node, ast.stmt):
        inner = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
        return [[], *filter(None, inner)]
    if not isinstance(node, ast.expr) or isinstance(node, ast.Name | ast.Constant | ast.Attribute):
        return []
    parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    return [[part] for part in parts if not isinstance(part, ast.Slice)] + [[ast.Constant(1)]]


def _with(tree, position, choice):
    tree = copy.deepcopy(tree)
    node = list(ast.walk(tree))[position]
    new = _replacements(node)[choice]
    for parent in ast.walk(tree):
        for name, held in ast.iter_fields(parent):
            if held is node:
                setattr(parent, name, new[0])
            elif isinstance(held, list) and node in held:
                held[held.index(node) : held.index(node) + 1] = new
    return ast.unparse(tree) + "\n"


def _is_candidate(node, tree, kind):
    """Arguments keep their form, and a function its first line."""
    if not isinstance(node, kind) or isinstance(node, ast.Global) or node in tree.body:
        return False
    if node in ast.walk(tree.body[-1]):
        yields = [each for each in tree.body[-1].body if ast.unparse(each).startswith("yield")]
        return node in yields and len(yields) > 1
    return True


def shrunk(source, fails, tries=300):
    """A smaller program that still fails: first with fewer statements, then smaller expressions."""
    for kind in (ast.stmt, ast.expr, ast.stmt):
        position = 0
        while tries > 0 and position < len(nodes := list(ast.walk(tree := ast.parse(source)))):
            node = nodes[position]
            for choice in range(len(_replacements(node)) * _is_candidate(node, tree, kind)):
                if _compiles(smaller := _with(tree, position, choice)):
                    tries -= 1
                    if fails(smaller):
                        source = smaller
                        break
            else:
                position += 1
    return source
