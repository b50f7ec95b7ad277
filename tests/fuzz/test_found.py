"""Programs on which pijit once went wrong, each run in every mode."""

from textwrap import dedent, indent

import pytest

from .judge import judge
from .programs import PARAMETERS

CALLS = """
def calls():
    global G, H
    G, H = 1, 0.5
    LOG.clear(), TABLE.fill(1.5)
    for i in (2, 0):
        a, b = line(4, "float64", 1), line(4, "int64", 2)
        yield a, b, line(16, "float64", 3).reshape(4, 4), i, 1.5, [3, 1], Point(2, 0.25, b)
"""

PROGRAMS = {
    "an array boxed in one version of a loop is boxed again in another": """
        y, c = 0, a * 2
        for n in range(3):
            if i:
                y = 0.5 if n else None
            meddle(p, c, xs)
        return y, c
    """,
    "a recursion is entered with an integer on one turn and a float on the next": """
        def total(n, y):
            return y if n <= 0 else total(n - 1, y + y) + 1
        y = 1
        for _ in range(len(a) + i):
            y = total(i, y) * 0.5
        return y
    """,
    "an array is boxed before a loop that makes a recursive call": """
        view = a[:2]
        def total(n, i):
            if n == 0 or view is a:
                return view.size
            for _ in range(2):
                i += total(n - 1, i)
            return i
        return total(i, 1)
    """,
    "a view is itself, whichever way it came": """
        first, second = m[0], m[1]
        now, other, kept = first, second, []
        for _ in range(len(xs) + i // 2):
            now, other = other, now
            kept.append(now)
        return now is first, now is second, now is m[0], kept[0] is second, kept
    """,
    "a view in a list is the one in a variable that a loop may change": """
        view = a[1:]
        bag = [x, view]
        for _ in range(i):
            view = m.ravel()
        return view, bag
    """,
    "the best row may be the worst too": """
        best = worst = m[0]
        for row in m[: 1 + i]:
            if row[0] >= best[0]:
                best = row
            if row[1] <= worst[1]:
                worst = row
        return best, worst
    """,
    "a view that is stored twice and read back is one array": """
        rows = []
        for k in range(len(xs) + i):
            row = m[k]
            rows.append(row)
            rows.append(row)
        return rows, rows[i], row
    """,
    "a list shrinks from under its iterator and grows again": """
        ys, seen = list(range(len(a) + i)), []
        forward = iter(ys)
        next(forward), next(forward)
        for v in reversed(ys):
            ys.clear()
            seen.append(v * 2 ** (60 + i))
            ys.extend(range(6))
        return seen, list(forward)
    """,
    "a recursion puts a list of its own in one that all its calls share": """
        def down(n, into):
            if n == 0:
                return i
            own = [n]
            own.append(down(n - 1, into))
            into.append(own)
            return n
        rows = []
        return down(len(a) + i, rows), rows
    """,
    "a generator or a dict has too many items to unpack": """
        j, k = (v for v in range(len(a))) if i else {v: v for v in range(len(a))}
    """,
    "a running generator holds an iterator that has escaped": """
        def numbers(it):
            for k in range(len(a) + i):
                LOG.append(it)
                j = 1 if k % 2 else 2
                k = 3 if a[0] > k else 4
                yield j + k
        return sum(numbers(iter(range(len(a))))), LOG.clear()
    """,
    "a generator that reads itself raises": """
        def numbers():
            for k in range(len(a)):
                if a[k] in (u for u, _ in enumerate(it, i)):
                    yield k
        it = numbers()
        return list(it)
    """,
    "a dict that grows once while it is iterated raises": """
        d = {n: n for n in range(len(xs) + i)}
        for k in d:
            d[9] = k
    """,
    "a dict may grow and shrink within one turn": """
        d = {n: n for n in range(len(xs) + i)}
        for k in d:
            d[9] = k
            x += a[i] + d.pop(9)
        return x
    """,
    "many versions of a list hold lists that only they have": """
        rows = []
        if i > 0:
            rows.append([1.0])
        if i > 1:
            rows.append([2.0, x])
        if x > 1:
            rows.append([x] * 3)
        if x > 2:
            rows.append([x] * 4)
        return rows
    """,
    "a warning is given in code that belongs to no imported module": """
        return np.float64(x) / (i % 2)
    """,
    "an empty slice of one infinite element is cast to integers": """
        b[4:] = (a[:1] + np.inf)[1:]
        b.reshape(4, 1)[1:, :-1] = np.outer(a[:1] + np.inf, a[:1])[:, 1:]
    """,
    "the first turn raises before it gets to an invariant that would warn": """
        for _ in range(3):
            i = xs[i * i + 5]
            x += np.sqrt(a - 9)[0]
        return x
    """,
}


@pytest.mark.parametrize("mode", ["native", "forced"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_found(name, mode):
    body = indent("global G, H" + dedent(PROGRAMS[name]), "    ")
    assert judge(f"def f({PARAMETERS}):\n{body}{CALLS}", mode) is None
