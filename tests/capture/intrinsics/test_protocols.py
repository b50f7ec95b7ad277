"""Python's protocols hold in full where capture inlines a special method or a builtin."""

import collections
import enum
import functools
import gc
import heapq
import itertools
import math
import traceback
import typing
import weakref

import numpy as np
import pytest

import pijit


class Wrapper:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value.__eq__(other)

    def __mul__(self, other):
        return self.value.__mul__(other)

    __hash__ = None


class Declining:
    def __iadd__(self, other):
        print("in place")
        return NotImplemented

    def __add__(self, other):
        print("plain")
        return NotImplemented

    def __len__(self):
        print("measured")
        return -1


class Willing:
    def __radd__(self, other):
        return type(other).__name__


class Fallback:
    def __init__(self, n):
        self.n = n

    @property
    def value(self):
        if self.n > 3:
            raise AttributeError("too large")
        return self.n

    def __getattr__(self, name):
        return len(name)


class Keyed:
    def keys(self):
        return ["a"]

    def __getitem__(self, key):
        return 5

    def __iter__(self):
        yield 1, 2


def a_method_passes_on_not_implemented(n):
    return Wrapper(n) == 2.5, Wrapper(n) == 3, Wrapper(n) * 2, Wrapper(n) * (n / 2 if n > 3 else 1)


def each_declining_method_is_asked_once(n):
    value = Declining()
    value += Willing() if n > 3 else [n]
    return value


def a_bad_length_is_asked_for_once(n):
    return len(Declining())


def a_failing_property_falls_back(n):
    return Fallback(n).value


def a_dict_is_made_through_keys(n):
    table = {0: n}
    table.update(Keyed())
    return table, dict(Keyed())


def a_dict_is_made_of_what_is_no_pair(n):
    return dict([(1, 2), n])


def map_ends_on_stop_iteration(n):
    total = 0
    for value in map(lambda v: next(iter(range(v, 2))), range(n)):
        total += value + 1
    return total


def map_goes_on_after_an_error(n):
    values, seen = map(lambda v: 6 // (v - 1), range(n + 2)), []
    for _ in range(4):
        try:
            seen.append(next(values))
        except ZeroDivisionError:
            seen.append(None)
    return seen


def iterators_keep_their_classes(n):
    made = map(abs, range(n)), filter(None, [n]), itertools.chain([n]), np.ndindex(n)
    return [type(each).__name__ for each in made], str(itertools.count(n, 2))


def zip_takes_from_its_first_argument_again(n):
    values = (v for v in range(n + 3))
    pairs = zip(values, [1], strict=False)
    return list(pairs), list(pairs), list(values)


def map_takes_from_its_first_argument_again(n):
    values = (v for v in range(n + 3))
    sums = map(lambda a, b: a + b, values, [1])
    return list(sums), list(sums), list(values)


def pairwise_asks_no_more_once_it_has_ended(n):
    values = (v for v in range(n + 3))
    pairs = itertools.pairwise(zip(values, [1, 2], strict=False))
    return list(pairs), list(pairs), list(values)


def zip_goes_on_after_a_break(n):
    pairs = zip(map(abs, range(n)), range(n), strict=False)
    for left, _ in pairs:
        if left == 2:
            break
    return list(pairs), next(pairs, None)


class Point(typing.NamedTuple):
    x: int

    def __mul__(self, other):
        return NotImplemented

    def __eq__(self, other):
        return NotImplemented


class Scale(typing.NamedTuple):
    factor: int

    def __rmul__(self, other):
        return other.x * self.factor


def a_tuple_is_asked_after_a_method_declines(n):
    return Point(n) * Scale(2), Point(n) == (3,)


def a_finished_generator_is_a_generator(n):
    values = (v for v in range(n))
    return sum(values), values.close()


def a_sort_key_finds_the_list_empty(n):
    values = [n, 1, 2]
    values.sort(key=lambda v: v * len(values) - v)
    return values


def a_sort_key_may_not_change_the_list(n):
    values = [n, 1, 2]
    values.sort(key=lambda v: values.append(v) or v)


def a_failed_sort_leaves_the_items(n):
    values = [n, 1, 2]
    try:
        values.sort(key=lambda v: 1 / (v - 2))
    except ZeroDivisionError:
        return values


def a_heap_takes_one_nan_as_equal_to_itself(n):
    missing = math.nan * n
    heap = [(missing, 9 - k) for k in range(n + 3)]
    heapq.heapify(heap)
    return [entry[1] for entry in heap]


def a_heap_goes_on_after_an_exit(n):
    missing, heap, order = math.nan * n, [], []
    for k in range(n + 3):
        heap.append((missing, 9 - k))
    heapq.heapify(heap)
    while heap:
        order.append(heapq.heappop(heap)[1])
    return order


def a_partial_follows_its_keywords(n):
    make = functools.partial(dict, a=n)
    make.keywords["a"] = 9
    return make()


def a_bounded_deque_is_extended_by_itself(n):
    queue = collections.deque(range(n), 4)
    queue.extend(queue)
    return list(queue)


def a_key_is_swapped_during_iteration(n):
    table = {"a": 1, "b": 2}
    for key in table:
        if key == "a":
            table.pop("a")
            table["c"] = n


def a_set_grows_during_iteration(n):
    values = {n}
    for value in values:
        values.add(value + 10)


def combinations_need_an_integer(n):
    return list(itertools.combinations(range(n), 2.0))


def an_object_changes_its_class(n):
    value = Willing()
    value.__class__ = Keyed
    return isinstance(value, Keyed)


def taken(table):
    if "k" in table:
        return table.pop("k"), "k" in table


def bumped(owner, table, names):
    before = owner.value
    for name in names:
        table[name] += 1
    return owner.value - before


@pytest.mark.parametrize(
    "function",
    [
        a_method_passes_on_not_implemented,
        each_declining_method_is_asked_once,
        a_dict_is_made_through_keys,
        iterators_keep_their_classes,
        a_tuple_is_asked_after_a_method_declines,
        a_finished_generator_is_a_generator,
        a_partial_follows_its_keywords,
        an_object_changes_its_class,
    ],
)
def test_with_help_from_cpython(function, agrees):
    agrees(function, (3,), (4,), whole=False, rounds=2)


@pytest.mark.parametrize("function", [a_bad_length_is_asked_for_once, combinations_need_an_integer])
def test_with_an_error_from_cpython(function, agrees):
    agrees(function, (3,), (4,), whole=False, rounds=2, always_exits=True)


@pytest.mark.parametrize(
    "function",
    [
        a_failing_property_falls_back,
        zip_takes_from_its_first_argument_again,
        map_takes_from_its_first_argument_again,
        pairwise_asks_no_more_once_it_has_ended,
        zip_goes_on_after_a_break,
        a_sort_key_finds_the_list_empty,
        a_bounded_deque_is_extended_by_itself,
    ],
)
def test_in_one_graph(function, agrees, monkeypatch):
    monkeypatch.setattr("pijit.driver.tiering.tier._EAGER_LOOP", 0)
    agrees(function, (3,), (4,), rounds=2)


@pytest.mark.parametrize(
    "function",
    [
        a_dict_is_made_of_what_is_no_pair,
        map_ends_on_stop_iteration,
        map_goes_on_after_an_error,
        a_sort_key_may_not_change_the_list,
        a_failed_sort_leaves_the_items,
        a_heap_takes_one_nan_as_equal_to_itself,
        a_heap_goes_on_after_an_exit,
        a_key_is_swapped_during_iteration,
        a_set_grows_during_iteration,
    ],
)
def test_in_one_graph_until_a_side_exit(function, agrees, monkeypatch):
    monkeypatch.setattr("pijit.driver.tiering.tier._EAGER_LOOP", 0)
    agrees(function, (3,), (4,), rounds=2, always_exits=True)


@pytest.mark.parametrize("make", [dict, collections.Counter, collections.defaultdict])
def test_a_popped_key_is_gone(make):
    assert pijit.jit(taken, fullgraph=True)(make(k=3)) == (3, False)


def test_attributes_follow_the_instances_dict():
    owner = Wrapper(1)
    assert pijit.jit(bumped, fullgraph=True)(owner, vars(owner), ["value"] * 20) == 20


def test_keys_that_are_also_the_names_of_builtins_cause_no_exit(agrees):
    def longest(counts, words):
        most = 0
        for word in words:
            counts[word] += 1
            most = max(most, len(word))
        return most

    words = ["the", "max", "len", "of"] * 20
    assert not agrees(longest, (dict.fromkeys(words, 0), words), rounds=2).side_exits


def test_a_builtin_may_be_hidden_by_a_write_to_the_globals():
    scope = {}
    exec("def hidden(table, name):\n    table['abs'] = name\n    return abs", scope)
    assert pijit.jit(scope["hidden"])(scope, 7) == 7


def test_globals_may_be_a_dict_with_methods_of_its_own():
    class Scope(dict):
        def __missing__(self, name):
            return lambda x: 42

    exec("def twice(x): return abs(x) * 2", scope := Scope())
    assert pijit.jit(scope["twice"])(3.0) == 84


def test_a_decorated_function_may_be_given_any_attribute(native_runs):
    fast = pijit.jit(lambda x: x * 2, fullgraph=True)
    fast.add = fast.remove = fast.plain = fast.strict = "mine"
    assert fast(1.5) == 3 and native_runs() == 1


def test_a_failed_unpacking_adds_no_frame():
    def first(pair):
        for _ in range(9):
            left, _ = pair
        return left

    fast = pijit.jit(first)
    for _ in range(2):
        with pytest.raises(TypeError) as caught:
            fast(Willing())
        assert traceback.extract_tb(caught.tb)[-1].name == "first"


class Level(enum.Enum):
    LOW = 1

    @property
    def value(self):
        return 99


class Liar:
    def __getattribute__(self, name):
        return int


class Agreeable(type):
    def __eq__(cls, other):
        return True

    __hash__ = type.__hash__


class Sized(metaclass=Agreeable):
    def __len__(self):
        return 7

    def __call__(self):
        return 8


def test_objects_may_disguise_themselves():
    proxy = weakref.proxy(target := Willing())
    assert pijit.jit(lambda: Level.LOW.value)() == 99
    assert pijit.jit(lambda value: value.__class__)(Liar()) is int
    assert pijit.jit(lambda value: isinstance(value, type(target)))(proxy)
    assert pijit.jit(lambda value: len(value))(Sized()) == 7
    assert pijit.jit(lambda value: value())(Sized()) == 8


def test_a_constant_is_shown_by_the_print_options_of_the_call():
    show = pijit.jit(lambda: repr(np.float64(1.5)), fullgraph=True)
    assert show() == "np.float64(1.5)"
    with np.printoptions(legacy="1.25"):
        assert show() == "1.5"


def test_the_array_of_a_bound_method_is_let_go():
    fast, held = pijit.jit(lambda method: method() * 2), weakref.ref(array := np.ones(3))
    assert fast(array.sum) == 6
    del array
    gc.collect()
    assert held() is None


def test_a_generator_that_an_exit_made_real_is_no_graph_break(agrees, monkeypatch):
    def total(n):
        result = 0
        for value in (2 ** (k % 70) for k in range(n)):
            result += value % 7
        return result

    monkeypatch.setattr("pijit.driver.tiering.tier._EAGER_LOOP", 0)
    assert agrees(total, (200,), always_exits=True).side_exits


class Parent:
    def __add__(self, other):
        return 1

    def __radd__(self, other):
        return 2

    def __lt__(self, other):
        return 3

    def __eq__(self, other):
        return 4 if type(self) is Parent else 5

    __hash__ = None


class Heir(Parent):
    pass


class Rebel(Parent):
    def __radd__(self, other):
        return 6

    def __gt__(self, other):
        return NotImplemented


def test_a_subclass_on_the_right_is_asked_first_only_when_python_would(agrees):
    def inherited():
        a, b = Parent(), Heir()
        return a + b, a < b, a == b, b == a, 1.5 + b, None + b

    def overridden():
        return Parent() + Rebel(), Parent() < Rebel()

    assert inherited() == (1, 3, 5, 5, 2, 2)
    agrees(inherited, ())
    assert pijit.jit(overridden)() == (6, 3)


class Place:
    def __init__(self, x):
        self.x = x

    def __eq__(self, other):
        return self.x == other.x if isinstance(other, Place) else NotImplemented

    __hash__ = None


def test_inequality_is_the_opposite_of_a_class_s_equality(agrees):
    def differences(n, x):
        return [Place(i * 0.5) != Place(x) for i in range(n)]

    agrees(differences, (6, 1.0), (6, math.nan))
    agrees(
        lambda n: [Place(i) != (Place(1) if i < 2 else i) for i in range(n)],
        *[(2,), (4,)],
        whole=False,
        rounds=3,
    )


@pytest.mark.parametrize("x", [2.0, math.nan])
def test_a_search_takes_an_instance_as_equal_to_itself_and_then_asks_its_class(agrees, x):
    def search(n, x):
        places = [Place(i % 3 * 1.0) for i in range(n)]
        places.append(wanted := Place(x))
        found = wanted in places, Place(x) in places, places.index(wanted), places.count(wanted)
        places.remove(wanted)
        return found, [place.x for place in places]

    agrees(search, (7, x))


def test_index_between_bounds(agrees):
    def find(items, wanted, start, stop):
        return items.index(wanted, start, stop), items.index(wanted, start)

    bounds = itertools.product([-20, -3, 0, 2, 20], [-20, -1, 0, 4, 20])
    agrees(find, *(([n % 3 for n in range(18)], 1, *pair) for pair in bounds))


def test_a_class_counts_its_instances(agrees):
    class Agent:
        born = 0

        def __init__(self):
            self.number = Agent.born
            type(self).born += 1

    class Scout(Agent):
        pass

    def populate(n):
        Agent.born = 1000
        agents = [Agent() for _ in range(n)]
        return [agent.number for agent in agents], Agent.born, Scout.born, agents[0].born

    agrees(populate, (30,), (40,))
    assert Agent.born == Scout.born == 1040


def test_a_number_that_replaces_an_object_in_a_class_lets_it_die():
    class Lease:
        def __del__(self):
            deaths.append(Holder.held)

    class Holder:
        held = 0

    def reset(n):
        for i in range(n):
            Holder.held = i
        return len(deaths)

    compiled, deaths = pijit.jit(reset, fullgraph=True), []
    assert (compiled(3), Holder.held) == (0, 2)
    Holder.held = Lease()
    assert (pijit.jit(reset)(3), deaths) == (1, [0])
