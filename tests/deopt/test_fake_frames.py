"""Callees that look up the stack see the user's frames, and tracebacks do not see them twice."""

import sys
import traceback
import warnings

import pytest

from pijit.deopt.fake_frames import call_site, strip_call_sites

OUTER, INNER = (
    compile("pass", name, "exec").replace(co_name=name[:-3]) for name in ("a.py", "b.py")
)
SITE = call_site(
    ((OUTER, globals() | {"__name__": "a"}, 10), (INNER, globals() | {"__name__": "b"}, 20))
)


def test_the_callee_is_called_from_the_users_lines():
    def callers(*args, **kwargs):
        frames = sys._getframe(1), sys._getframe(2)
        return (
            [(f.f_code.co_name, f.f_lineno, f.f_globals["__name__"]) for f in frames],
            args,
            kwargs,
        )

    assert SITE(callers, 1, callee=2) == ([("b", 20, "b"), ("a", 10, "a")], (1,), {"callee": 2})


def test_a_warning_follows_its_stack_level():
    with pytest.warns(UserWarning) as caught:
        SITE(warnings.warn, "near")
        SITE(warnings.warn, "far", stacklevel=2)
    assert [(each.filename, each.lineno) for each in caught] == [("b.py", 20), ("a.py", 10)]


def test_stand_ins_are_stripped_from_a_traceback():
    with pytest.raises(ZeroDivisionError) as caught:
        SITE(lambda: 1 / 0)
    error = strip_call_sites(caught.value.with_traceback(caught.value.__traceback__.tb_next))
    assert [place.name for place in traceback.extract_tb(error.__traceback__)] == ["<lambda>"]
