"""The IR's parser reads back what captured programs print, and refuses damaged text politely."""

import functools
import re

from hypothesis import given
from hypothesis import strategies as st

from pijit.bytecode.start import Start
from pijit.capture.entry import capture
from pijit.errors import CompilerError
from pijit.ir.parser import parse_graph
from pijit.ir.text import format_graph
from pijit.profiling.profile import Profile

from .judge import load
from .programs import program

TOKEN = re.compile(r"\w+|\s+|.")
SEEDS = st.integers(0, 7)


@functools.cache
def printed(seed):
    namespace = load(program(seed, ["elements", "arrays", "integers"]))
    start, arguments = Start.of(namespace["f"]), next(namespace["calls"]())
    text = format_graph(capture(start, arguments, Profile()).graph)
    # An object is printed by name, and read back from a table.
    return re.sub(r"(?<=[ (])<.*?>(?=[,) \n])", "<None>", text)


@given(SEEDS)
def test_text_survives_a_round_trip(seed):
    assert format_graph(parse_graph(printed(seed))) == printed(seed)


@given(SEEDS, st.randoms(use_true_random=True))
def test_damaged_text_parses_or_is_a_compiler_error(seed, chance):
    for _ in range(2):
        tokens = TOKEN.findall(printed(seed))
        place = chance.randrange(len(tokens))
        tokens[place : place + chance.randint(0, 2)] = chance.sample(tokens, chance.randint(0, 2))
        try:
            parse_graph("".join(tokens))
        except CompilerError as error:
            assert str(error)
