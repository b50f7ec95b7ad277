"""Rules use NumPy's own functions, even while the program has replaced them."""

import subprocess
import sys

import numpy as np

from pijit.library import unpatched_numpy

PATCHED_BEFORE_THE_FIRST_COMPILE = """
import numpy as np
import pijit

np.sqrt = lambda x: x * 2
np.roll = lambda x, k: x + k
np.diff = np.flip

def f(x):
    return np.std(x) + np.sqrt(x) + np.roll(x, 1) + np.diff(x)

x = np.arange(5.0)
assert (pijit.jit(f, fullgraph=True)(x) == f(x)).all()
"""


def test_it_is_numpy_when_nothing_is_patched():
    for copy, real in ((unpatched_numpy.np, np), (unpatched_numpy.np.linalg, np.linalg)):
        for name in set(real.__all__) - {"linalg"}:
            assert getattr(copy, name) is getattr(real, name), name


def test_a_patch_neither_changes_a_rule_nor_inherits_one():
    subprocess.run([sys.executable, "-c", PATCHED_BEFORE_THE_FIRST_COMPILE], check=True)
