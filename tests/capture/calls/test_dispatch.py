"""Which intrinsic takes a call does not depend on the order in which they were registered."""

from collections import Counter, deque

import pytest

from pijit.capture import intrinsics  # noqa: F401
from pijit.capture.calls.dispatch import intrinsic
from pijit.errors import CompilerError


def test_two_handlers_cannot_have_one_place():
    with pytest.raises(CompilerError, match="two intrinsics"):
        intrinsic(list.append)(lambda t, target, item: item)


@pytest.mark.parametrize(
    "program",
    [
        lambda n: deque.popleft([n, 2]) if n else 0,
        lambda n: list.append(deque([n]), 2) if n else 0,
        lambda n: deque.appendleft([n], 2) if n else 0,
        lambda n: list.index((n, 2), 2) if n else 0,
        lambda n: list.reverse((n, 2)) if n else 0,
    ],
)
def test_a_method_refuses_an_object_of_another_class(program, agrees):
    agrees(program, (0,), (1,), whole=False)


def test_a_method_that_is_given_to_counter_is_called(agrees, monkeypatch):
    def get(counts, key):
        return 7 if key == -5 else dict.__getitem__(counts, key)

    monkeypatch.setattr(Counter, "__getitem__", get, raising=False)
    agrees(lambda counts: counts[-5] + 1, (Counter(),))
