"""`copy.copy` and `copy.deepcopy` compile whole for arrays, numbers and known structures."""

import copy
import copyreg

import numpy as np
import pytest

import pijit

X = np.arange(12.0).reshape(3, 4)


class Body:
    def __init__(self, place, mass):
        self.place, self.mass, self.trail = place, mass, [mass]
        self.also = self.trail


class Counted(Body):
    def __copy__(self):
        return Body(self.place, self.mass + 1)


@pytest.mark.parametrize("function", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("x", [X, X.T, X[::-1, ::2], np.array(2.0)], ids=["C", "F", "cut", "0-d"])
def test_an_array_is_copied_in_its_own_order(agrees, function, x):
    def scaled(x, k):
        y = function(x)
        y[...] *= function(k) + function(x.sum())
        return y, x

    agrees(scaled, (x, 2))


def test_a_shallow_copy_shares_its_parts_and_a_deep_one_does_not(agrees):
    def twins(x, mass):
        first = Body(x * 2, mass)
        shallow, deep = copy.copy(first), copy.deepcopy(first)
        shallow.mass += 1
        shallow.trail.append(0.5)
        deep.trail.append(1.5)
        deep.place[0] = -1
        return [(each.place, each.mass, each.also) for each in (first, shallow, deep)]

    agrees(twins, (X, 3.0))


def test_lists_are_copied(agrees):
    def history(n, given):
        items = list(range(n))
        copies = copy.copy(items), copy.deepcopy(items), copy.copy(given)
        items[0] = given[0] = -1
        return items, copies

    agrees(history, (30, [0.5, None] * 20))


def test_two_arrays_that_are_one_stay_one(agrees):
    def pair(a, b):
        first, second = copy.deepcopy([a, b])
        return np.sin(a), first is second

    agrees(pair, (X, X), (X, X + 1), whole=False, rounds=3)


def test_a_class_may_say_how_it_is_copied(agrees, monkeypatch):
    def mass(cls, x):
        return x * copy.copy(cls(x, 1.0)).mass

    agrees(mass, (Counted, X), whole=False, rounds=3)
    compiled = pijit.jit(mass)
    assert (compiled(Body, X) == X).all()
    monkeypatch.setitem(copyreg.dispatch_table, Body, lambda body: (Body, (body.place, 7.0)))
    assert (compiled(Body, X) == 7 * X).all()


def test_a_copy_is_differentiated():
    assert (pijit.grad(lambda x: (copy.deepcopy(x) * copy.copy(x)).sum())(X) == 2 * X).all()


class Slotted:
    __slots__ = ("first", "second", "unset")


class Holder:
    def __init__(self, **parts):
        for name, part in parts.items():
            setattr(self, name, part)


class Doubling(Holder):
    def __deepcopy__(self, memo):
        return Doubling(value=2 * self.value)


def tangle(odd=None):
    row, slotted = [1, 2.5, np.float64(3)], Slotted()
    slotted.first, slotted.second = row, np.asfortranarray(np.ones((2, 3)))
    made = Holder(z=[row, row], a=(1, "a"), b=(slotted, {8, 0, 16}), c={(1, 2): row}, odd=odd)
    made.me = (made,)
    return made


def copy_each(originals, is_deep):
    return [copy.deepcopy(each) if is_deep else copy.copy(each) for each in originals]


@pytest.mark.parametrize("has_dict", [False, True])
def test_real_objects_are_copied_with_their_sharing_and_cycles(has_dict):
    originals = [copy.deepcopy(tangle()) if has_dict else tangle() for _ in range(40)]
    compiled, old = pijit.jit(copy_each, fullgraph=True), originals[-1]
    shallow, new = (compiled(originals, is_deep)[-1] for is_deep in (False, True))
    assert not compiled.stats().side_exits
    assert shallow is not old and shallow.z is old.z and shallow.me[0] is old
    assert list(vars(new)) == list(vars(shallow)) == list(vars(old))
    slotted, numbers = new.b
    assert new.z[0] is new.z[1] is slotted.first is new.c[1, 2] is not old.z[0]
    assert new.z == old.z and new.a is old.a and new.me[0] is new and not hasattr(slotted, "unset")
    assert slotted.second.flags.f_contiguous and slotted.second is not old.b[0].second
    assert list(numbers) == list(copy.deepcopy(old.b[1])) and numbers is not old.b[1]


def test_a_class_that_decides_how_it_is_copied_is_asked(native_runs, monkeypatch):
    compiled = pijit.jit(copy_each)
    assert compiled([tangle(Doubling(value=3))] * 40, True)[-1].odd.value == 6
    compiled([tangle()] * 40, True)
    monkeypatch.setattr(Slotted, "__deepcopy__", lambda self, memo: "asked", raising=False)
    assert compiled([tangle()] * 40, True)[-1].b[0] == "asked"
    assert native_runs()
