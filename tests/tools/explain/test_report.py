"""`pijit.explain`: what a report says of each kind of function."""

import json
import sys
from decimal import Decimal

import numpy as np
import pytest

import pijit
from pijit.bytecode.instructions import Opcode
from pijit.errors import Reason


def marks_of(report):
    """The labels of each line, by its text."""
    lines = (line for listing in report.listings for line in listing.lines)
    return {line.text.strip(): [mark.label for mark in line.marks] for line in lines}


def squared(x):
    return x * x


def mixed(small, large, steps):
    """[bold]Not markup[/bold]."""
    for _ in range(steps):
        small = small + squared(small) / 100
    total = np.exp(-large * large).sum()
    ordered = np.sort(large)
    if steps < 0:
        print("never")
    if small.ndim == 2:
        total = 0.0
    return small, ordered, total


@pytest.fixture(scope="module")
def report():
    return pijit.explain(mixed, np.ones(3), np.linspace(0, 1, 500_000), steps=20)


def test_lines_are_marked(report):
    marks = marks_of(report)
    assert marks["for _ in range(steps):"] == ["native loop"]
    assert marks["return x * x"] == ["fused", "native loop"]
    assert marks["total = np.exp(-large * large).sum()"] == ["threaded", "fused"]
    assert marks["ordered = np.sort(large)"] == ["NumPy call"]
    assert marks['print("never")'] == ["Python"]
    assert marks["total = 0.0"] == ["not reached"]


def test_a_break_on_a_path_not_taken_is_listed(report):
    (found,) = report.breaks
    assert (found.reason, found.count, found.where.file) == (Reason.OPAQUE, 0, __file__)
    assert "print" in found.cause and found.advice
    assert f"test_report.py:{found.where.line}: {found.cause}; not taken" in str(report)


def test_the_parts_of_a_report(report):
    assert [kernel.threaded for kernel in report.kernels] == [False, True]
    assert any(guard.startswith("small is float64[3]") for guard in report.guards)
    assert report.ir.startswith("graph mixed") and "kernel" in report.ir
    assert report.output_shapes == [(3,), (500_000,)]


def test_text_is_not_read_as_markup(report, capsys):
    assert "[bold]Not markup[/bold]" in str(report)
    assert "[bold]Not markup[/bold]" in report._repr_html_()
    assert "Guards" not in str(report)
    report.show(guards=True, facts=True, shapes=True, ir=True)
    shown = capsys.readouterr().out
    for part in ("Guards", "type=ndarray", "array: float64 (3,)", "graph mixed"):
        assert part in shown


def test_nodes_are_shown_beside_their_ir(capsys):
    report = pijit.explain(lambda x: -x * x.ndim, np.ones(3))
    assert [(row.text.split("  ")[0], len(row.ir)) for row in report.nodes] == [
        ("v0 = LOAD_LOCAL x()", 0),
        ("v1 = APPLY neg(v0)", 1),
        ("v2 = LOAD_ATTRIBUTE ndim(v0)", 0),
        ("v3 = APPLY mul(v1, v2)", 1),
    ]
    report.show(nodes=True)
    [line] = [line for line in capsys.readouterr().out.splitlines() if "APPLY neg" in line]
    assert "shape=(3,) dtype=float64" in line and "= negative %0" in line


def test_a_function_that_compiles_whole_has_no_breaks():
    report = pijit.explain(lambda x, y: (x * y + 1).sum(), np.ones(5), np.ones(5))
    assert (report.breaks, report.side_exits, len(report.kernels)) == ([], [], 1)
    assert report.output_shapes == []


def test_one_call_is_made_and_the_function_is_left_alone():
    calls = []

    @pijit.jit
    def bump(x):
        calls.append(json.loads("1"))
        x += 1
        return x * 2

    x = np.zeros(4)
    pijit.explain(bump, x)
    assert calls == [1] and x.tolist() == [1] * 4
    assert bump.stats() == pijit.jit(bump).stats()


def test_every_break_is_listed_at_once_even_under_fullgraph():
    @pijit.jit(fullgraph=True)
    def noisy(x, flag):
        y = x * 2
        json.dumps(1)
        if flag > 0:
            json.loads("1")
        return (y + 1).sum()

    report = pijit.explain(noisy, np.ones(50_000), 0)
    assert [(each.detail, each.count) for each in report.breaks] == [
        ("a call to dumps", 1),
        ("a call to loads", 0),
    ]
    assert "fullgraph=True" in str(report)


def test_code_after_an_opaque_result_is_shown_as_later_calls_run_it():
    def scaled(x):
        y = x * 2 + 1
        factor = json.loads("2.5")
        return (y * factor).sum()

    report = pijit.explain(scaled, np.ones(50_000))
    assert [each.detail for each in report.breaks] == ["a call to loads"]
    assert "fused" in marks_of(report)["return (y * factor).sum()"]


def test_a_side_exit_is_counted():
    report = pijit.explain(lambda n: n * n * n, 2**30)
    assert [(each.reason, each.count) for each in report.side_exits] == [(Reason.OVERFLOW, 1)]


def test_an_event_is_listed_once_and_with_no_empty_advice():
    cubed = pijit.jit(lambda n: n * n * n)
    for _ in range(5):
        cubed(2**30)
    report = pijit.explain(cubed, 2**30)
    assert len(report.earlier) == 2 and str(report).count(Reason.OVERFLOW.cause) == 1
    assert "and then compiled again" in str(report) and "nothing" not in str(report)


def test_causes_are_in_the_terms_of_the_source():
    def halved(x, share):
        share * 2
        return [*share.as_integer_ratio(), *x]

    details = [each.detail for each in pijit.explain(halved, {1}, Decimal(2)).breaks]
    assert "the operator * on Decimal and int" in details
    assert not any(opcode.name in detail for detail in details for opcode in Opcode)


def test_recompiles_of_earlier_calls_are_shown():
    doubled = pijit.jit(lambda x: x * 2)
    doubled(np.ones(3)), doubled(np.ones(3, np.float32))
    assert "no longer true: x is float64[3]" in str(pijit.explain(doubled, np.ones(3)))


def test_a_function_that_is_not_compiled_is_all_python():
    def counting(n):
        yield n + 1

    report = pijit.explain(counting, 1)
    assert [each.reason for each in report.breaks] == [Reason.UNSUPPORTED]
    assert marks_of(report)["yield n + 1"] == ["Python"]


class Spring:
    stiffness = 2.0

    def plain(self, x):
        return -self.stiffness * x

    @pijit.jit(dynamic=True)
    def decorated(self, x):
        return -self.stiffness * x


def test_methods_keep_their_instance_and_options():
    assert pijit.explain(Spring().plain, np.ones(4)).output_shapes == [(4,)]
    ((size,),) = pijit.explain(Spring().decorated, x=np.ones(4)).output_shapes
    assert (size.min, size.max) == (0, None)


def test_a_function_with_no_source():
    assert "(no source)" in str(pijit.explain(eval("lambda x: x + 1"), np.ones(2)))


def test_errors_are_passed_on():
    with pytest.raises(TypeError, match="needs a function"):
        pijit.explain(3)
    with pytest.raises(IndexError):
        pijit.explain(lambda x: x[9], np.ones(2))


def test_it_works_under_a_trace_function(monkeypatch):
    monkeypatch.delenv("PIJIT_STRICT")
    before = sys.gettrace()
    sys.settrace(lambda *_: None)
    try:
        report = pijit.explain(squared, np.ones(3))
    finally:
        sys.settrace(before)
    assert len(report.kernels) == 1


@pytest.mark.parametrize(
    ("expression", "divisor", "remainder", "least"),
    [
        ("np.concatenate([x, y])", 4, 1, 25),
        ("np.concatenate([x, x])", 8, 4, 20),
        ("x[1:]", 8, 1, 9),
        ("x[::2]", 4, 1, 5),
        ("x.reshape(-1)", 48, 12, 60),
        ("x.reshape(-1, 2)", 24, 6, 30),
        ("np.tile(y, (3, 1))", 36, 9, 45),
    ],
)
def test_output_shapes_are_tight(expression, divisor, remainder, least):
    n = pijit.Symbol("n", min=10, divisor=8, remainder=2)
    m = pijit.Symbol("m", min=15, divisor=12, remainder=3)
    plain = eval(f"lambda x, y: {expression}", {"np": np})
    function = pijit.jit(plain, shapes={"x": (n, 6), "y": (m, 6)})
    ((size, *rest),) = pijit.explain(function, np.ones((18, 6)), np.ones((27, 6))).output_shapes
    assert size.divisor % divisor == 0 and size.remainder % divisor == remainder
    assert (size.min, size.max) == (least, None)
    assert rest == list(plain(np.ones((10, 6)), np.ones((15, 6))).shape[1:])


def test_output_shapes_hold_for_every_return():
    def either(x):
        if x[0] > 0:
            return np.zeros(24)
        return np.ones(32)

    ((size,),) = pijit.explain(either, np.ones(1)).output_shapes
    assert (size.min, size.max, size.divisor, size.remainder) == (24, 32, 8, 0)


def test_a_sharded_function_shows_its_exchanges():
    def roughness(x):
        return ((x[1:] - x[:-1]) ** 2).sum()

    sharded = pijit.jit(roughness, parallel=pijit.Parallel(devices=2))
    report = pijit.explain(sharded, np.ones(400_000))
    assert [(each.kind, each.nbytes) for each in report.exchanges] == [("halo", 8), ("combine", 16)]
    assert "halo: 8 bytes" in str(report) and "halo: 8 bytes" in report.to_html()
