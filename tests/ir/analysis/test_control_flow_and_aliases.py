"""Dominators, loops and aliases."""

from pijit.ir.analysis.aliases import AliasClasses, Aliases, lenders
from pijit.ir.analysis.control_flow import ControlFlow, control_flow
from pijit.ir.parser import parse_graph

NESTED = """
entry(%c: bool):
  jump outer()
outer():
  branch %c, inner(), done()
inner():
  branch %c, inner(), latch()
latch():
  jump outer()
done():
  return
"""


def test_loops_come_inner_first_and_know_their_ways_in_and_out():
    flow = ControlFlow(parse_graph(NESTED))
    entry, outer, inner, latch, done = flow.blocks
    small, large = flow.loops
    assert (small.blocks, large.blocks) == ([inner], [outer, inner, latch])
    assert (small.parent, large.children) == (large, [small])
    assert (small.preheader, large.preheader) == (None, entry)
    assert [edge.target for _, edge in large.exits] == [done]
    assert flow.dominates(outer, done) and not flow.dominates(inner, done)
    assert flow.is_reducible


def test_a_cycle_with_two_ways_in_is_no_loop():
    flow = ControlFlow(
        parse_graph("b(%c: bool):\nbranch %c, x(), y()\nx():\njump y()\ny():\njump x()")
    )
    assert not flow.loops and not flow.is_reducible
    assert set(flow.dominator.values()) == {flow.blocks[0]}


def test_the_flow_is_made_again_once_an_edge_changes():
    graph = parse_graph(NESTED)
    flow = control_flow(graph)
    assert control_flow(graph) is flow
    graph.entry.edges[0].target = flow.blocks[-1]
    assert len(control_flow(graph).blocks) == 2


def test_only_what_has_escaped_can_come_back_from_python():
    graph = parse_graph(
        """
        b0(%a: float64[4], %b: float64[4], %o: object):
          %private = full 0.0, 4
          %view = slice %private, 1, 2, 1 {axis=0}
          %shared = full 0.0, 4
          %boxed = box %shared
          %result = call %o, %boxed else RAISE s()
          %found = unbox %result {type=type float64[4]} else TYPE s
          store %view, 1.0, 0
          %parting = box %private
          return %parting
        """
    )
    aliases, (a, b, _), ops = Aliases(graph), graph.inputs, graph.entry.ops
    private, view, shared, _, _, found = (op.result for op in ops[:6])
    call, store = ops[4], ops[6]
    assert all(
        aliases.may_alias(*p) for p in [(a, b), (view, private), (found, shared), (found, a)]
    )
    assert not any(aliases.may_alias(*p) for p in [(a, shared), (view, shared), (found, private)])
    assert aliases.writes(call) & aliases.places(shared)
    assert not aliases.writes(store) & (aliases.reads(call) | aliases.writes(call))


def test_alias_classes_follow_edges_views_and_fields_but_not_calls():
    graph = parse_graph(
        """
        b0(%a: float64[4], %b: float64[4], %f: object):
          %held = list_new {type=type list['(aa)'(float64[4], float64[4])]}
          list_append %held, %a, %b
          %boxed = box %b
          %both = make_tuple %boxed, %f
          %result = call_pure %f, %both else RAISE s()
          %given = unbox %result {type=type float64[4]} else TYPE s
          jump b1(%held)
        b1(%same: list['(aa)'(float64[4], float64[4])]):
          %first, %second = list_get %same, 0
          %view = slice %first, 1, 2, 1 {axis=0}
          store %view, 1.0, 0
          return
        """
    )
    entry, last = graph.blocks()
    classes, (a, b, _), given = AliasClasses([entry, last]), graph.inputs, entry.ops[5].result
    assert [*map(classes.of, last.ops[0].results)] == [classes.of(a), classes.of(b)]
    assert classes.is_written(a) and not classes.is_written(b)
    assert classes.of(given) != classes.of(b) and lenders(given) == {b}
    assert not AliasClasses([last]).is_written(a)
