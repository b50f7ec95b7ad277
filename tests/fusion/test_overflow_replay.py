"""The copy of a kernel that NumPy runs again, after a sum of both signs has overflowed."""

import pickle

import numpy as np

from pijit.ir.callbacks import Replay


def test_it_leads_to_no_graph_and_survives_pickling(fuse):
    x = np.arange(-9.0, 31.0)
    program = fuse(lambda x: (x * x[::-1]).sum(), x).program
    (replay,) = (each for each in program.objects if isinstance(each, Replay))
    assert [value.op for value in replay.names] == [None, None]
    kinds, _, total = pickle.loads(pickle.dumps(replay))((x, np.float64(np.inf)))
    assert (kinds, total) == (0, (x * x[::-1]).sum())
