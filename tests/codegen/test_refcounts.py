"""References and stack placement, on written and on random control flow."""

import random
import sys
import weakref

import numpy as np
import pytest

STEPPER = """
    b0(%start: float64[2], %n: int64, %stop: int64):
      jump b1(%start, 0)
    b1(%y: float64[2], %i: int64):
      %more = less %i, %n
      branch %more, b2(), b3()
    b2():
      %tail = slice %y, 1, 1, 1 {axis=0}
      %ok = not_equal %i, %stop
      check %ok else DOMAIN s0(%tail, %y, %y, %start)
      %u = load %y, 0
      %v = load %y, 1
      %w = add %u, %v
      %next = pack %v, %w {shape=(2)}
      %j = add %i, 1
      jump b1(%next, %j)
    b3():
      %head = index %y, 0 {axis=0}
      %boxed = box %y
      store %y, 9.0, 0
      return %y, %boxed, %head
"""


def test_a_small_carried_array_needs_no_heap_and_keeps_its_identity(native):
    run, start = native(STEPPER), np.array([0.0, 1.0])
    assert not run.calls("pijit_allocate")
    for iterations, stop in ((0, -1), (1, -1), (9, -1), (9, 0), (9, 4)):
        run.agrees(start, iterations, stop)
    assert run(start, 0, -1)[0] is start
    y, boxed, head = run(start, 3, -1)
    assert y is boxed is head.base and y.flags.owndata
    tail, y, again, _ = run(start, 9, 4).values
    assert tail.base is y is again


def test_an_object_dies_at_its_last_use(native):
    class Thing:
        pass

    made = []

    def make():
        made.append(weakref.ref(thing := Thing()))
        return thing

    run = native(
        """
        b0():
          %a = call <make> else RAISE s0()
          %b = call <make> else RAISE s1(%a)
          %alive = call <count> else RAISE s2(%b)
          return %alive
        """,
        make=make,
        count=lambda: [reference() is not None for reference in made],
    )
    assert run() == ([False, True],)
    assert not any(reference() for reference in made)


def test_an_item_outlives_its_place_in_a_list(native):
    run = native("""
        b0(%items: object):
          %old = object_item %items, 0
          object_set_item %items, 0, <None>
          %a = unbox %old {type=type float64[?]} else TYPE s0(%old)
          %x = load %a, 0
          return %x, %a
    """)
    run.agrees([np.arange(1.0, 100_000.0)[:3].copy()])


class Program:
    """Random nested loops and branches that shuffle a few arrays between variables."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0
        self.lines = ["b0(%a: float64[4], %b: float64[4], %stop: int64):"]
        self.emit("%kept = list_new {type=type list['a'(float64[4])]}")
        self.clock = self.value("pack 0 {shape=(1)}")
        arrays = self.statements(["%a", "%b", self.new("%a"), self.new("%b")], 2)
        if self.random.random() < 0.5:
            arrays[0] = self.value(f"box {arrays[0]}")
        self.emit(f"return %kept, {', '.join(arrays[: self.random.randint(1, 4)])}")

    def emit(self, line):
        self.lines.append(line)

    def name(self, prefix="%v"):
        self.count += 1
        return f"{prefix}{self.count}"

    def value(self, op):
        self.emit(f"{(name := self.name())} = {op}")
        return name

    def tick(self):
        now = self.value(f"add {self.value(f'load {self.clock}, 0')}, 1")
        self.emit(f"store {self.clock}, {now}, 0")
        return now

    def new(self, source):
        items = [self.value(f"load {source}, {index}") for index in range(3)]
        total = self.value(f"add {items[0]}, {items[2]}")
        return self.value(f"pack {total}, {', '.join(items)} {{shape=(4)}}")

    def block(self, label, count, *more):
        names = [self.name() for _ in range(count)]
        self.emit(f"{label}({', '.join([*(f'{n}: float64[4]' for n in names), *more])}):")
        return names

    def statements(self, arrays, depth):
        arrays = list(arrays)
        actions = [self.renew] * 6 + [self.swap, self.write, self.check] * 3
        actions += [self.alias, self.view, self.keep] + [self.loop, self.choice] * 4 * bool(depth)
        for _ in range(self.random.randint(1, 4)):
            self.random.choice(actions)(arrays, *self.random.sample(range(4), 2), depth - 1)
        return arrays

    def renew(self, arrays, i, j, depth):
        arrays[i] = self.new(arrays[j])

    def swap(self, arrays, i, j, depth):
        arrays[i], arrays[j] = arrays[j], arrays[i]

    def alias(self, arrays, i, j, depth):
        arrays[i] = arrays[j]

    def view(self, arrays, i, j, depth):
        arrays[i] = self.value(f"slice {arrays[j]}, 0, 4, 1 {{axis=0}}")

    def write(self, arrays, i, j, depth):
        number = self.value(f"cast {self.tick()} {{dtype=float64}}")
        self.emit(f"store {arrays[i]}, {number}, {j}")

    def keep(self, arrays, i, j, depth):
        self.emit(f"list_append %kept, {arrays[i]}")
        if j % 2:
            arrays[j] = self.value(self.random.choice(["list_get %kept, 0", "list_pop %kept, 0"]))

    def check(self, arrays, i, j, depth):
        part = self.value(f"slice {arrays[i]}, 3, 2, -2 {{axis=0}}")
        passes = self.value(f"less {self.tick()}, %stop")
        self.emit(f"check {passes} else DOMAIN {self.name('s')}({part}, {', '.join(arrays[j:])})")

    def loop(self, arrays, i, j, depth):
        head, body, after, iteration = self.name("b"), self.name("b"), self.name("b"), self.name()
        self.emit(f"jump {head}({', '.join(arrays)}, 0)")
        arrays[:] = self.block(head, 4, f"{iteration}: int64")
        self.emit(f"branch {self.value(f'less {iteration}, {i}')}, {body}(), {after}()")
        self.block(body, 0)
        changed = self.statements(arrays, depth)
        self.emit(f"jump {head}({', '.join(changed)}, {self.value(f'add {iteration}, 1')})")
        self.block(after, 0)

    def choice(self, arrays, i, j, depth):
        taken, after = self.name("b"), self.name("b")
        is_even = self.value(f"equal {self.value(f'bitwise_and {self.tick()}, 1')}, {i % 2}")
        self.emit(f"branch {is_even}, {taken}(), {after}({', '.join(arrays)})")
        self.block(taken, 0)
        self.emit(f"jump {after}({', '.join(self.statements(arrays, depth))})")
        arrays[:] = self.block(after, 4)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_agree_and_leak_nothing(native, seed):
    run = native("\n".join(Program(seed).lines))
    a, b = np.arange(4.0), np.arange(10.0, 14.0)
    for stop in (2, 5, 1000):
        run.agrees(a, b, stop)
        counts = sys.getrefcount(a), sys.getrefcount(b)
        result = run(a, b, stop)
        values = result if isinstance(result, tuple) else result.values
        made = [
            weakref.ref(v) for v in values if type(v) is np.ndarray and v is not a and v is not b
        ]
        del result, values
        assert (sys.getrefcount(a), sys.getrefcount(b)) == counts
        assert not any(reference() is not None for reference in made)
