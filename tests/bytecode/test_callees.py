"""The function whose result a loop walks is named only where the bytecode leaves no doubt."""

import pytest

from pijit.bytecode.callees import iterated_callee
from pijit.bytecode.decode import decode
from pijit.bytecode.instructions import Opcode


@pytest.mark.parametrize(
    ("iterable", "names"),
    [
        ("steps(n)", ["steps"]),
        ("a.b.steps(1, len(n) - 1, g(h=3))", ["a", "b", "steps"]),
        ("reversed(steps(n))", ["reversed"]),
        ("steps(n)[::2]", []),
        ("steps(n).again()", []),
        ("steps[0](n)", []),
        ("n.steps(3)", []),
        ("(other if n else steps)(n)", []),
        ("other if n else steps(n)", []),
    ],
)
def test_the_callee_of_a_loop(iterable, names):
    scope = {}
    exec(f"def walk(n):\n    for i in {iterable}: pass", scope)
    decoded = decode(scope["walk"].__code__)
    header = [each.opcode for each in decoded.instructions].index(Opcode.FOR_ITER)
    assert iterated_callee(decoded, header) == names
