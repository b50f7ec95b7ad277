"""Runs passes on IR text, and compares the graphs before and after in the evaluator."""

import copy
import re
import warnings

import numpy as np
import pytest

from pijit.ir.evaluator import Exited, evaluate
from pijit.ir.parser import parse_graph
from pijit.ir.text import format_graph
from pijit.ir.verifier import verify


def _outcome(graph, arguments):
    arguments = copy.deepcopy(arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = evaluate(graph, *arguments)
    return (result.exit.reason, result.values) if isinstance(result, Exited) else result, arguments


@pytest.fixture
def rewritten():
    """Gives the text that passes make of a graph, without its first lines and results' types."""

    def run(passes, text, *calls, speculative=True, facts=()):
        original, graph = parse_graph(text), parse_graph(text)
        graph.speculative, graph.facts = speculative, dict(zip(graph.inputs, facts, strict=False))
        verify(original)
        for step in passes:
            step(graph)
            verify(graph)
        for arguments in calls:
            np.testing.assert_equal(_outcome(graph, arguments), _outcome(original, arguments))
        lines = format_graph(graph).splitlines()[2:]
        return [re.sub(r"^(%\d+): .*? = ", r"\1 = ", line.strip()) for line in lines]

    return run
