"""The classes and helpers that every generated program starts with."""

PRELUDE = """\
import bisect, collections, copy, functools, heapq, itertools, math, random, sys, weakref
import numpy as np

Pair = collections.namedtuple("Pair", "n x")
LOG, TABLE, RANDOM = [], np.zeros(4), random.Random()
CLOSED = LOG
FILL, NAN, SPOTS = float(-999), float("nan"), [(n / 2, n / 4) for n in range(3)]

class Point:
    scale = 2
    def __init__(self, n, x, values):
        self.n, self.x, self.values, self.table = n, x, values, {1: 4}
        self.arrow = Arrow(0.5, 1)
    def bump(self, step):
        self.n += step
        return self.n
    @property
    def twice(self):
        return 2 * self.n
    def __add__(self, other):
        return Point(self.n + other.n, self.x, other.values)
    def __lt__(self, other):
        return self.n % 5 < other.n % 5

class Arrow:
    def __init__(self, x, n):
        self.x, self.n = x, n

class Link:
    __slots__ = ("n", "x", "next", "rule", "__weakref__")
    def __init__(self, n, x, next=None):
        self.n, self.x, self.next, self.rule = n, x, next, abs
    def weight(self):
        return self.n % 7

class Heavy(Link):
    def weight(self):
        return super().weight() + len(self.tags)
    def __init__(self, n, x, next=None):
        super().__init__(n, x, next)
        self.tags = [n]

class Bead:
    def __init__(self, n, x, next=None):
        self.n, self.x, self.next, self.kids, self.mark = n, x, next, [], None
        self.rule, self.pair, self.label = abs, (1, 0.5), "plain"
    def weight(self):
        return self.n % 7
    def wind(self, x):
        self.x = x
    def last(self, most):
        return self.next.last(most - 1) if most and self.next else self
    def size(self, most):
        return 1 + sum([kid.size(most // 2) for kid in self.kids[:2] if most])
    def chain(self, most):
        while self is not None and most:
            yield self
            self, most = self.next, most - 1
    def __add__(self, other):
        return Bead(self.n % 9 + other.n % 9, self.x, other)
    def __lt__(self, other):
        return self.n % 5 < other.n % 5
    def __repr__(self):
        return f"Bead({self.n})"

class Knot(Bead):
    def __init__(self, n, next):
        super().__init__(n, 0.25, next or self)
    def weight(self):
        return super().weight() + len(self.kids)

class Spool(Bead):
    def __init__(self, n, values):
        super().__init__(n, 1.0)
        self.values = values
    def wind(self, x):
        self.values[:1] = 2

def stepper(step):
    def rule(n):
        nonlocal step
        step += 1
        return n + step
    return rule

def grafted(bead, n, most):
    if bead is None or not most:
        return Bead(n, 2.0)
    bead.next = grafted(bead.next, n, most - 1)
    return bead

class Harvest:
    # Its copy lists all that it reaches, and which of those objects are one.
    def __init__(self, *held):
        self.held = held
    def __deepcopy__(self, memo):
        found, places = [self.held], {}
        def outline(part):
            if isinstance(part, tuple):
                return [*map(outline, part)]
            if part is abs or isinstance(part, int | float | str | np.generic | None):
                return part
            if places.setdefault(id(part), len(found)) == len(found):
                found.append(part)
            return places[id(part)]
        def parts(each):
            if callable(each):
                return each.__closure__ or ()
            if isinstance(each, Bead | dict):
                return tuple((each if type(each) is dict else vars(each)).items())
            if isinstance(each, np.ndarray):
                return repr(each)
            return tuple(each) if isinstance(each, list | tuple) else (each.cell_contents,)
        return [(type(each).__name__, outline(parts(each))) for each in found]

KEPT = []

@functools.lru_cache(maxsize=0)
def outline(*links):
    found = []
    for link in links:
        for _ in range(4):
            if link is not None:
                found.append(link)
                link = link.next
    places = [[each is link for each in found].index(True) for link in found]
    return places, [(type(each).__name__, each.n, each.x, each.rule(-3)) for each in found]

class Scope:
    def __init__(self, n):
        self.n = n
    def __enter__(self):
        LOG.append("enter")
        return self.n + 1
    def __exit__(self, kind, error, trace):
        (CLOSED if kind is GeneratorExit else LOG).append(kind and kind.__name__)
        return self.n % 2 == 0 and kind is not GeneratorExit

class Tally:
    def __init__(self, n):
        self.n = n
    def __add__(self, other):
        LOG.append("add")
        return Tally(self.n + other) if type(other) is int else NotImplemented
    def __radd__(self, other):
        return other - self.n
    def __isub__(self, other):
        self.n -= other
        return self
    def __eq__(self, other):
        return self.n.__eq__(other)
    def __lt__(self, other):
        return self.n < other
    def __len__(self):
        return self.n % 4 - 1
    def __getitem__(self, index):
        return (self.n, 2, 3)[index]
    def __call__(self, value):
        self.n += 1
        return value // (self.n % 5)
    @property
    def half(self):
        return self.n // 2 if self.n % 3 else self.absent
    def __getattr__(self, name):
        if name == "half":
            return -1
        raise AttributeError(name)

class Lease:
    def __init__(self, n):
        self.n = n
        TABLE[0] += 1

    def __del__(self):
        LOG.append(("returned", self.n))
        TABLE[0] -= 1


class Holder:
    def __init__(self, held=None):
        self.held = held


def watched(value):
    weakref.finalize(value, LOG.append, "finalised")
    return value


def last_use(lease, n):
    for step in range(n % 3):
        TABLE[1] += TABLE[0]
    return n


def descend(depth, total):
    if depth <= 0:
        return total
    return descend(depth - 1, total + depth) - descend(depth - 2, 1)

def steps(count, log):
    for step in range(count):
        log.append(step)
        yield step * 2

def guarded(count):
    try:
        for step in range(count):
            with Scope(step + 1):
                yield 6 // (3 - step)
    finally:
        CLOSED.append("closed")

def averager(total):
    while True:
        sent = yield total
        total = (total + (sent or 1)) // 2

def relayed(count):
    yield from steps(count, LOG)
    yield from [count, 7]

def nested(depth, value):
    yield value
    for branch in range(depth):
        for item in nested(branch, value + 1):
            yield item * 3 + branch

class Fork:
    def __init__(self, depth):
        self.depth = depth
        self.low, self.high = (Fork(depth - n) if depth >= n else None for n in (1, 2))
    def __iter__(self):
        if self.low:
            yield from self.low
        yield self.depth
        if self.high:
            yield from self.high

FORK = Fork(3)

def spread(first, *rest, scale=1):
    return first + rest[0] * scale + len(rest)

# A call that passes through C cannot be inlined.
hidden = functools.lru_cache(maxsize=0)

@hidden
def opaque(value):
    return value

@hidden
def meddle(point, array, items):
    global G
    G += 1
    point.n -= 1
    array[:1] = 3
    items.insert(0, 4)
    return 2

def variables(depth):
    return sys._getframe(depth + 1).f_locals


@hidden
def peek(name, depth=0):
    return variables(depth + 1).get(name, -7)


def relay(name):
    unread = name
    return peek(name, 1), peek("unread")


def line(n, dtype, seed, edges=False):
    values = np.random.default_rng(seed).integers(-8, 12, n)
    if np.dtype(dtype).kind != "f":
        return (values * (2**61 - 37 if edges else 1)).astype(dtype)
    odd = np.array([np.nan, np.inf, -np.inf, -0.0, np.finfo(dtype).max, 1.0, 2.0, 0.0])
    return (odd[values % 8] if edges else values / 4).astype(dtype)
"""
