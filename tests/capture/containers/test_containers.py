"""Lists, dicts, sets, deques, heaps and strings compile whole, and never leave native code."""

import bisect
import heapq
import itertools
import math
from collections import Counter, defaultdict, deque

import numpy as np
import pytest

import pijit

X = np.random.default_rng(0).normal(size=40)
K = np.random.default_rng(1).integers(0, 9, 60)
TEXT = "the quick brown fox jumps over the lazy dog \N{EM DASH} twice"
PROGRAMS = []


def on(*args):
    def register(function):
        PROGRAMS.append(pytest.param(function, args, id=function.__name__))
        return function

    return register


@on(X)
def appended_then_stacked(x):
    rows, values = [], []
    for value in x:
        values.append(value * 2)
        rows.append(np.array([value, 1.0]))
    return np.array(values), np.stack(rows), values


@on(X)
def aliased_list_is_returned_twice(x):
    kept = []
    alias = kept
    for value in x:
        if value > 0:
            alias.append(value)
    return kept, alias, kept is alias


@on(12)
def table_of_lists(n):
    table = [[0] * (n + 1) for _ in range(n + 1)]
    for i in range(n + 1):
        table[i][0] = 1
        for j in range(1, i + 1):
            table[i][j] = table[i - 1][j - 1] + table[i - 1][j]
    return table


@on(200)
def sieve(n):
    flags = [True] * n
    flags[0] = flags[1] = False
    for i in range(2, int(math.sqrt(n)) + 1):
        if flags[i]:
            for j in range(i * i, n, i):
                flags[j] = False
    return [i for i, flag in enumerate(flags) if flag], flags.count(True), flags.index(True)


@on(K)
def stack_machine(codes):
    stack = []
    for code in codes:
        if code < 6 or len(stack) < 2:
            stack.append(int(code))
        else:
            stack.append((stack.pop() + stack.pop()) % 101)
    stack.reverse()
    stack.insert(1, 7)
    return stack[1:-1], stack + stack[:2], 7 in stack


@on(K)
def counted_in_a_dict(keys):
    counts = {}
    for key in keys:
        counts[key] = counts.get(key, 0) + 1
    return counts, max(counts, key=counts.get), sorted(counts.items()), sum(counts.values())


@on(K)
def counted_in_a_defaultdict(keys):
    counts, weights = defaultdict(int), defaultdict(float)
    for key in keys:
        counts[int(key)] += 1
        weights[int(key), int(key) % 2] += 0.5
    return counts, weights


@on(K)
def counted_in_a_counter(keys):
    counts = Counter()
    for key in keys:
        counts[int(key)] += 1
    return counts, counts[100], len(counts)


@on(K, X)
def grouped(keys, x):
    groups = {}
    for key, value in zip(keys, x, strict=False):
        groups.setdefault(int(key), []).append(value)
    return {key: sum(values) / len(values) for key, values in groups.items()}


@on(K)
def seen_in_a_set(keys):
    seen, repeats = set(), 0
    for key in keys:
        repeats += int(key) * 1000 in seen
        seen.add(int(key) * 1000)
    return seen, repeats, list(seen), len({int(key) % 3 for key in keys})


@on(np.random.default_rng(2).random((12, 12)) > 0.3)
def breadth_first(open_cells):
    distance, queue = {(0, 0): 0}, deque([(0, 0)])
    while queue:
        row, column = queue.popleft()
        for step in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            r, c = row + step[0], column + step[1]
            if 0 <= r < 12 and 0 <= c < 12 and open_cells[r, c] and (r, c) not in distance:
                distance[r, c] = distance[row, column] + 1
                queue.append((r, c))
    return distance, queue


@on(X)
def sliding_window(x):
    window, out = deque(maxlen=3), []
    for value in x:
        window.append(value)
        out.append(sum(window))
    return out, window


@on(X)
def smallest_few(x):
    heap = []
    for index, value in enumerate(x):
        heapq.heappush(heap, (-value, index))
        if len(heap) > 5:
            heapq.heappop(heap)
    return heap, heap[0]


@on(X)
def longest_increasing(x):
    tails = []
    for value in x:
        at = bisect.bisect_left(tails, value)
        if at == len(tails):
            tails.append(value)
        else:
            tails[at] = value
    return tails


@on(X)
def consumers(x):
    positive = [value for value in x if value > 0]
    return (
        sum(value * value for value in x),
        min(positive),
        max(x, key=abs),
        any(value > 2 for value in x),
        all(value > -9 for value in x),
        sorted(positive, reverse=True),
        sorted(range(len(x)), key=lambda i: x[i]),
        max([], default=3),
        next((i for i, value in enumerate(x) if value > 1), -1),
        sum(float(value) for value in x),
        list(map(abs, filter(lambda value: value < 0, x))),
    )


@on(TEXT)
def scanned_text(text):
    vowels = hashed = 0
    for index, letter in enumerate(text):
        vowels += letter in "aeiou"
        if letter == " " or "a" <= text[index - 1] <= "m":
            hashed = (hashed * 31 + ord(letter)) % 1_000_003
    return vowels, hashed, text[-1], text[::-1], len(text.split())


@on(TEXT)
def counted_letters(text):
    counts = {}
    for letter in text:
        counts[letter] = counts.get(letter, 0) + 1
    return counts


@on(TEXT.encode())
def hashed_bytes(data):
    state = 0xCBF29CE484222325
    for byte in data:
        state = ((state ^ byte) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return state, data[3]


@on([1.5, 2.5, -1.0] * 20)
def list_from_outside(values):
    for i in range(1, len(values)):
        values[i] += values[i - 1]
    values.append(sum(values))
    return np.array(values).mean()


@on([[1, 2], [0, 2, 3], [0], [1]] * 6)
def adjacency_from_outside(neighbours):
    total = 0
    for node, others in enumerate(neighbours):
        for other in others:
            total += node * other
    return total


@on({"rate": 0.5, "steps": 4, "mode": "fast"}, X)
def settings_in_a_dict(settings, x):
    for _ in range(settings["steps"]):
        x = x * settings["rate"] + settings.get("bias", 1.0)
    return x if settings["mode"] == "fast" else -x


@on(5)
def paired(n):
    total = 0
    for i, j in itertools.product(range(n), repeat=2):
        total += i * j
    for i, j in itertools.combinations(range(n), 2):
        total += i - j
    return total, [b - a for a, b in itertools.pairwise(range(0, 20, n))]


@on(X)
def unpacked(x):
    first, *middle, last = x[:5]
    (a, b), c = divmod(7, 2), [*middle, 0.0]
    return first + last, middle, a, b, c, tuple(reversed(c)), dict(zip("ab", (a, b), strict=True))


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_program_compiles_whole(agrees, function, args):
    warming = agrees(function, args, rounds=6)
    assert warming.graph_breaks == 0
    assert warming.side_exits < 6, "it must settle"


def test_an_exit_hands_back_native_containers_with_their_aliases(agrees):
    def program(keys, x):
        seen, counts, queue = set(), {}, deque()
        values = alias = []
        for key in keys:
            seen.add(int(key))
            counts[int(key)] = len(queue)
            queue.append(key)
            try:
                values.append(x[key])
            except IndexError:
                alias.append(np.float64(-1))
        return seen, counts, queue, values, values is alias

    assert agrees(program, (K, X[:8]), always_exits=True).side_exits


def test_a_list_that_escapes_keeps_its_identity(agrees):
    def program(holder, x):
        values = []
        holder["values"] = values
        for value in x:
            values.append(value)
        return holder["values"] is values

    agrees(program, ({}, X))


def test_a_mixed_list_keeps_each_items_class(agrees):
    def program(x):
        items = [0] * len(x)
        for i, value in enumerate(x):
            if value > 0:
                items[i] = value
        return items, sum(items)

    agrees(program, (X,), rounds=4)


def test_nan_is_found_in_a_list_by_identity(agrees):
    def program(value):
        return value in [1.0, value], (value, 1) == (value, 1), sorted([3.0, value, 1.0])

    agrees(program, (2.0,), (math.nan,))


def test_a_dict_that_grows_while_iterated_raises(agrees):
    def program(keys):
        table = {int(key): 0 for key in keys}
        for key in table:
            table[key + 100] = 1

    agrees(program, (K,), always_exits=True)


def test_integers_outgrow_64_bits_and_stay_compiled(agrees):
    def program(n):
        product = 1
        for i in range(1, n):
            product *= i
        return product, product % 1_000_003

    assert agrees(program, (10,), (40,), (60,), rounds=8).side_exits < 12


def test_a_native_dict_loses_entries_and_keeps_its_order(agrees):
    def f(count, factor):
        table, seen = {n: n for n in range(count)}, []
        for n in range(8 * count):
            table[n * 7 % 23] = table.pop(n * 5 % 23, n)
            if n % 9 == 0 and n % 23 in table:
                del table[n % 23]
        for key, value in table.items():
            seen.append(key + value * factor)
        return table, seen, len(table)

    assert "dict_remove" in pijit.explain(f, 30, 1).ir
    assert agrees(f, (30, 1), (0, 1), (30, 2**56), whole=False).side_exits == 1


def test_a_dict_that_loses_an_entry_while_it_is_iterated_is_real(agrees):
    def f(count):
        table, seen = {n: n for n in range(count)}, []
        for key in table:
            seen.append(key)
            if key == 2:
                del table[0]
                table[count] = 1
        return seen, table

    agrees(f, (2,), (5,), (9,), whole=False, rounds=2)


def test_a_copy_of_nested_lists_for_numpy_is_made_afresh_each_time(agrees):
    def f(count):
        rows, sums = [[0.5] * count for _ in range(count)], []
        for n in range(count):
            rows[n][0] += 1
            sums.append(np.array(rows, ndmin=3).sum())
        return sums, rows

    agrees(f, (9,), whole=False, rounds=3)
