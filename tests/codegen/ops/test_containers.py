"""Native lists, heaps and dicts."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

FILL = """
    b0(%rows: int64[?, 3]):
      %c = {new}
      %log = list_new {{type=type list['p'(int64)]}}
      %n = size %rows {{axis=0}}
      jump b1(0)
    b1(%i: int64):
      %more = less %i, %n
      %next = add %i, 1
      branch %more, b2(), done()
    b2():
      %x = load %rows, %i, 0
      %y = load %rows, %i, 1
      %z = load %rows, %i, 2
      {body}
    done():
      {end}
"""

ROWS = st.lists(st.tuples(*[st.integers(-6, 6)] * 3), max_size=80).map(
    lambda rows: np.array(rows, int).reshape(-1, 3)
)

PROGRAMS = {
    "both ends and the middle": FILL.format(
        new="list_new {type=type list['(p(n))'(int64, int64)]}",
        body="""
          %length = list_length %c
          %places = add %length, 1
          %at = remainder %x, %places
          list_insert %c, %at, %y, %i
          list_append %c, %z, %i
          %pops = less %y, 0
          branch %pops, b3(), b1(%next)
        b3():
          %a, %b = list_pop %c, %at
          %front, %other = list_pop %c, 0
          list_append %log, %a
          list_append %log, %other
          jump b1(%next)
        """,
        end="%copy = box %c {copy=True}\nreturn %c, %log, %copy",
    ),
    "heap": FILL.format(
        new="list_new {type=type list['(ee)'(float64, bool, int64, bool)]}",
        body="""
          %cost = cast %x {dtype=float64}
          %tag = less %z, 0
          heap_push %c, %cost, %tag, %y, %tag
          %pops = less %z, -2
          branch %pops, b3(), b1(%next)
        b3():
          %a, %t, %b, %u = heap_pop %c
          list_append %log, %b
          jump b1(%next)
        """,
        end="return %c, %log",
    ),
    "sort and heapify": FILL.format(
        new="list_new {type=type list['e'(int64, bool)]}",
        body="%tag = less %z, 0\nlist_append %c, %x, %tag\nlist_append %log, %y\njump b1(%next)",
        end="""
          list_sort %c {reverse=True}
          %down = box %c {copy=True}
          list_sort %c
          heapify %log
          %stacked = list_stack %log, %n {dtype=int64} else SHAPE s0()
          return %c, %down, %stacked
        """,
    ),
    **{
        f"dict with key {key}": FILL.format(
            new=f"dict_new {{type=type dict[{record}, 'p'(int64)]}}",
            body=f"""
              %found = dict_find %c, {key}
              list_append %log, %found
              dict_put %c, {key}, %i
              jump b1(%next)
            """,
            end="%count = dict_length %c\nreturn %c, %log, %count",
        )
        for record, key in (
            ("'p'(int64)", "%x"),
            ("'(pn)'(int64, int64)", "%x, %y"),
            ("'(ppp)'(int64, int64, int64)", "%x, %y, %z"),
        )
    },
    "stack of views": FILL.format(
        new="list_new {type=type list['a'(int64[?; dense=0])]}",
        body="""
          %row = index %rows, %i {axis=0}
          %is_odd = equal %x, 6
          %length = where %is_odd, 1, 2
          %part = slice %row, 2, %length, -2 {axis=0}
          list_append %c, %part
          jump b1(%next)
        """,
        end="%all = list_stack %c, %n, 2 {dtype=int64} else SHAPE s0(%c)\nreturn %all",
    ),
}


@pytest.fixture(scope="module", params=PROGRAMS)
def program(native, request):
    return native(PROGRAMS[request.param])


@given(ROWS)
def test_containers_agree_with_the_evaluator(program, rows):
    program.agrees(rows)


def test_containers_own_their_objects(native):
    run = native("""
        b0(%a: object, %b: object):
          %list = list_new {type=type list['o'(object)]}
          %dict = dict_new {type=type dict['p'(int64), 'o'(object)]}
          list_append %list, %a
          list_append %list, %a
          %old = list_get %list, 0
          list_set %list, 0, %b
          dict_put %dict, 1, %a
          dict_put %dict, 1, %b
          %key, %value = dict_entry %dict, 0
          %last = list_pop %list, 1
          return %old, %value, %last, %list, %list
    """)
    a, b = [1], [2]
    counts = sys.getrefcount(a), sys.getrefcount(b)
    result = run(a, b)
    assert result == (a, b, a, [b], [b]) and result[3] is result[4]
    del result
    assert (sys.getrefcount(a), sys.getrefcount(b)) == counts
