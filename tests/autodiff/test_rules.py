"""No op can be added without saying what its derivative is."""

from pijit.ir.ops import OPS
from pijit.ir.ops.elementwise import UFUNCS
from pijit.ir.ops.partials import PARTIALS, STEPS, function_named
from pijit.ir.ops.table import NoRule


def test_every_row_has_a_rule_or_says_why_not():
    assert [name for name, row in OPS.items() if row.derivative is NoRule.UNSAID] == []


def test_every_real_ufunc_has_a_partial_for_each_operand():
    real = {n: u for n, u in UFUNCS.items() if any(t[0] == t[-1] == "d" for t in u.types)}
    counts = {name: len(PARTIALS.get(function_named(name), ())) for name in real.keys() - STEPS}
    assert counts == {name: real[name].nin for name in counts}
