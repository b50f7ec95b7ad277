"""The memory order of results, where an operand's strides are zero, tied or out of order."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows

import pijit

CUBE = np.arange(60.0).reshape(3, 4, 5) % 7
TURNED = np.asfortranarray(CUBE)

VIEWS = {
    "permuted": lambda x: x.transpose(1, 0, 2),
    "gapped": lambda x: x.T[::2],
    "repeated": lambda x: np.broadcast_to(x[0], (2, 4, 5)),
    "repeated inside": lambda x: np.broadcast_to(x[:, :1], (3, 4, 5)).T,
    "repeated parts": lambda x: np.broadcast_to(x[0] * 1j, (2, 4, 5)).imag,
    "windows": lambda x: windows(x[0], 2, 1).T,
    "hopping windows": lambda x: windows(x[0], 2, 1)[:, ::2].T,
    "dilated windows": lambda x: windows(x[0], 3, 1)[..., ::-2],
}
USES = {
    "ufunc": lambda v: v * 2,
    "promoting ufunc": lambda v: v * np.ones_like(v, complex, "F"),
    "where": lambda v: np.where(v, (v + 1).copy("F"), 0),
    "clip": lambda v: v.clip(0, (v + 1).copy("F")),
    "copy": np.copy,
    "round": lambda v: v.round(1),
    "sum": lambda v: v.sum(1),
    "concatenate": lambda v: np.concatenate([v, v], dtype=complex),
    "stack": lambda v: np.stack([v, v], 1),
    "roll": lambda v: np.roll(v, 1, 1),
    "pad": lambda v: np.pad(v, 1),
    "tile": lambda v: np.tile(v, 1),
    "gradient": lambda v: np.gradient(v, axis=0),
    "polyval": lambda v: np.polyval([1, 2], v),
    "gather": lambda v: v[:, [0, 1]],
    "einsum": lambda v: np.einsum("ijk,ijk->ki", v, v),
    "vecdot": lambda v: np.vecdot(v, v),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("use", USES)
def test_views_that_the_function_makes(agrees, view, use):
    assert agrees(lambda x: USES[use](VIEWS[view](x)), CUBE, modes=("constants",))


@pytest.mark.parametrize("use", USES)
def test_arguments(may_decline, use):
    def runs(array):
        return may_decline(lambda x: USES[use](x), array, modes=("constants",))

    assert runs(TURNED[::2])
    for source in (CUBE, TURNED):
        for axis in range(3):
            runs(np.broadcast_to(source.take([0], axis).copy("F"), source.shape))


@pytest.mark.parametrize("hop", [1, 2])
def test_windows_whose_step_varies(agrees, may_decline, hop):
    signal = np.arange(12.0)
    assert "dynamic" in agrees(lambda x, hop: windows(x, 3)[::hop] * 2, signal, hop)
    may_decline(lambda x, hop: windows(x, 3)[::hop].T * 2, signal, hop)
    may_decline(lambda x, hop: windows(x, 3)[:, ::hop] * 2, signal, hop)


def carried(view, turns):
    for _ in range(turns):
        view = view[:]
    return view


def kept_in_a_list(view, turns):
    views = []
    for _ in range(turns):
        views.append(view)
    return views[-1]


@pytest.mark.parametrize("hide", [carried, kept_in_a_list])
@pytest.mark.parametrize("view", ["repeated", "windows"])
def test_views_whose_making_is_out_of_sight(hide, view, native_runs):
    def function(x, turns):
        hidden = hide(VIEWS[view](x), turns)
        return (hidden * 2).strides, np.copy(hidden).strides

    compiled = pijit.jit(function, fullgraph=True)
    for turns in range(1, 7):
        assert compiled(CUBE, turns) == function(CUBE, turns)
    assert native_runs()


def test_a_repeated_row_in_a_derivative():
    def loss(w, view):
        return w * 2, np.copy(view)

    view = VIEWS["repeated"](CUBE)
    slope, copy = pijit.grad(loss, has_aux=True)(1.0, view)
    assert (slope, copy.strides) == (2, np.copy(view).strides)
