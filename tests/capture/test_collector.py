"""The collector's rules decide what compiled code does: an error planted in any one shows."""

import dis
import operator

import numpy as np
import pytest

import pijit
from pijit.bytecode.instructions import Opcode
from pijit.capture import collector
from pijit.capture.values.facts import UNKNOWN, ConstantInfo, info_of_value
from pijit.deopt.kinds import Same
from pijit.driver.policy import Policy

OPCODES, ATTRIBUTES = collector.BY_OPCODE, collector.BY_ATTRIBUTE
BUILTINS, LIBRARY = collector.BY_BUILTIN, collector.BY_LIBRARY_CALL


def as_sequence(x, n):
    match x:
        case [*_]:
            return 1
    return 0


def as_mapping(x, n):
    match (x, n):
        case {}:
            return 1
    return 0


PROGRAMS = [
    (OPCODES, Opcode.BRANCH, lambda x, n: n if x.ndim == 2 else -n),
    (OPCODES, Opcode.BUILD_STRING, lambda x, n: f"{x.ndim} axes"),
    (OPCODES, Opcode.BUILD_SET, lambda x, n: type({n, 3})),
    (OPCODES, Opcode.BUILD_DICT, lambda x, n: type({n: 1, 3: 2})),
    (OPCODES, Opcode.BUILD_KEYED_DICT, lambda x, n: type({0.5: n, 1.5: n})),
    (OPCODES, Opcode.MATCH_SEQUENCE, as_sequence),
    (OPCODES, Opcode.MATCH_MAPPING, as_mapping),
    (ATTRIBUTES, "shape", lambda x, n: x.shape),
    (ATTRIBUTES, "ndim", lambda x, n: (x + n).ndim),
    (ATTRIBUTES, "size", lambda x, n: x[0].size),
    (ATTRIBUTES, "dtype", lambda x, n: x.sum().dtype),
    (ATTRIBUTES, "itemsize", lambda x, n: (x.itemsize, x[0, 0].itemsize)),
    (BUILTINS, Same(type), lambda x, n: type(x[0, 0])),
    (BUILTINS, Same(callable), lambda x, n: callable(n)),
    (BUILTINS, Same(isinstance), lambda x, n: isinstance(n, (float, int))),
    (BUILTINS, Same(len), lambda x, n: len(x) + len([n, n])),
    (BUILTINS, Same(bool), lambda x, n: bool([n])),
    (BUILTINS, Same(operator.truth), lambda x, n: operator.truth((n, n))),
    (BUILTINS, Same(operator.not_), lambda x, n: not [n]),
    (BUILTINS, Same(operator.is_), lambda x, n: x is n),
    (BUILTINS, Same(operator.is_not), lambda x, n: x is not n),
    (LIBRARY, Same(np.shape), lambda x, n: np.shape(x.T)),
    (LIBRARY, Same(np.ndim), lambda x, n: np.ndim(x)),
    (LIBRARY, Same(np.size), lambda x, n: np.size(x)),
    (LIBRARY, Same(np.isscalar), lambda x, n: (np.isscalar(x), np.isscalar(n))),
]
ARGUMENTS = np.ones((2, 3)), 5


def wrong(rule):
    def planted(t, *inputs):
        value = rule(t, *inputs).value
        if value is UNKNOWN:
            return ConstantInfo(frozenset)
        return info_of_value(not value if type(value) is bool else 99)

    return planted


def test_every_rule_has_a_program():
    keys = {key for _, key, _ in PROGRAMS}
    assert keys == {*OPCODES, *ATTRIBUTES, *BUILTINS, *LIBRARY}


@pytest.mark.parametrize(("table", "key", "program"), PROGRAMS)
def test_a_planted_error_changes_the_result(table, key, program, monkeypatch):
    if key is Opcode.BUILD_KEYED_DICT and "BUILD_CONST_KEY_MAP" not in dis.opmap:
        pytest.skip("this Python has no such instruction")
    monkeypatch.setattr(Policy, "repays", lambda *_: True)
    monkeypatch.setattr(Policy, "uses_cache", False)
    wanted = program(*ARGUMENTS)
    assert pijit.jit(program, fullgraph=True)(*ARGUMENTS) == wanted
    monkeypatch.setitem(table, key, wrong(table[key]))
    assert repr(pijit.jit(program, fullgraph=True)(*ARGUMENTS)) != repr(wanted)


def test_a_number_of_either_kind_is_asked_on_each_path(agrees):
    def ask(x, n):
        value = x[0] if n else 0.5
        return type(value), isinstance(value, np.generic), hasattr(value, "ndim") and value.ndim

    agrees(ask, (np.ones(2), 0), (np.ones(2), 1), whole=False)
