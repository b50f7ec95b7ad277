"""Sharded calls on threads give what NumPy gives."""

import pytest

import pijit


def test_programs_match_numpy(program, matches):
    function, args, plain = program
    sharded = pijit.jit(function, parallel=pijit.Parallel(devices=7))
    matches(sharded(*args), plain(*args))
    assert sharded.stats().side_exits == 0
