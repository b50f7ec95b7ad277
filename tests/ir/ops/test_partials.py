"""No real ufunc is without a derivative."""

from pijit.ir.ops.elementwise import UFUNCS
from pijit.ir.ops.partials import PARTIALS, STEPS, function_named


def test_every_real_ufunc_has_a_partial_for_each_operand():
    real = {n: u for n, u in UFUNCS.items() if any(t[0] == t[-1] == "d" for t in u.types)}
    counts = {name: len(PARTIALS.get(function_named(name), ())) for name in real.keys() - STEPS}
    assert counts == {name: real[name].nin for name in counts}
