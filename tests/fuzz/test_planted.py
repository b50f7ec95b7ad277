"""The fuzzer has teeth: a bug planted in a pass, or in the snapshots, is soon found."""

import pytest
from hypothesis import settings

from pijit.ir.traits import has_effect

from .judge import judge
from .programs import program

# What is replaced, by what, and the mode and themes that must notice.
BUGS = {
    "a write misses every read": (
        "pijit.passes.memory_dependence.Memory.misses",
        lambda memory, writer, reader: True,
        ("evaluated", ["views"]),
    ),
    "a remainder's left side is never negative": (
        "pijit.passes.scalar.check_elimination._unsigned",
        lambda ranges, op, emit: emit("fmod", *op.operands) if op.name == "remainder" else None,
        ("evaluated", ["integers"]),
    ),
    "dead code includes stores": (
        "pijit.passes.scalar.dce.has_effect",
        lambda op: has_effect(op) and op.name != "store",
        ("evaluated", ["elements"]),
    ),
    "dead code cannot warn": (
        "pijit.passes.scalar.dce.can_warn",
        lambda op: False,
        ("evaluated", ["warnings"]),
    ),
    "an exit may go back to before a write": (
        "pijit.capture.tracer.Tracer._is_visible",
        lambda tracer, op: False,
        ("forced", ["objects"]),
    ),
}


@pytest.mark.skipif(settings.default.max_examples < 1000, reason="only under the long profile")
@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_found(name, monkeypatch):
    target, replacement, (mode, themes) = BUGS[name]
    monkeypatch.setattr(target, replacement)
    seed = next(seed for seed in range(1000) if judge(program(seed, themes), mode))
    print(f"found by program {seed + 1}")
    monkeypatch.undo()
    assert judge(program(seed, themes), mode) is None
