"""The programs that every driver is tested on, and the comparison with NumPy."""

import types

import numpy as np
import pytest

import pijit


def standardise(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def gram(x):
    return x.T @ x


def stencil(x):
    return 0.25 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def relax(x):
    y = x.copy()
    for _ in range(3):
        y[1:-1, 1:-1] = stencil(y)
    return y


def argmin(x):
    return x.argmin(), np.abs(x).argmax(axis=0), x.argmin(axis=1)


def cumsum(x):
    return np.cumsum(x), x.cumsum(axis=0), np.maximum.accumulate(x[:, 0]), x.cumsum(axis=1)


def kmeans(x, centres):
    labels = ((x[:, None, :] - centres) ** 2).sum(axis=-1).argmin(axis=1)
    members = (labels[:, None] == np.arange(len(centres))).astype(x.dtype)
    return members.T @ x / members.sum(axis=0)[:, None], labels


def kmeans_by_masks(x, centres):
    labels = ((x[:, None, :] - centres) ** 2).sum(axis=-1).argmin(axis=1)
    moved = np.empty_like(centres)
    for k in range(len(centres)):
        moved[k] = x[labels == k].mean(axis=0)
    return moved


def kmeans_by_scatter(x, centres):
    labels = ((x[:, None, :] - centres) ** 2).sum(axis=-1).argmin(axis=1)
    sums = np.zeros_like(centres)
    np.add.at(sums, labels, x)
    return sums / np.bincount(labels, minlength=len(centres))[:, None], centres[labels]


def logistic_gradient(w, x, y):
    return x.T @ (1 / (1 + np.exp(-x @ w)) - y) / len(y)


def logistic_loss(w, x, y):
    z = x @ w
    return np.mean(np.logaddexp(0, z) - y * z)


def descend(w, x, y):
    while np.abs(step := logistic_gradient(w, x, y)).max() > 0.04:
        w = w - step
    return w


def least_squares(x, y):
    return {"w": np.linalg.solve(x.T @ x, x.T @ y), "n": len(y), "top": float(y.max())}


def needs_gather(x):
    return np.sort(x[:, 0]) + x[::-1, 1], x @ x.T, np.unique(x[:, 2] > 0)


def filters(x):
    return x[x[:, 0] > 0] * 2, x[3::2] - x[0], np.diff(x, axis=0)


_RANDOM = np.random.default_rng(0)
_X, _W = _RANDOM.normal(size=(120, 6)), _RANDOM.normal(size=6)
_Y = (_RANDOM.random(120) > 0.5).astype(float)
_ON_X = standardise, gram, stencil, relax, argmin, cumsum, needs_gather, filters
_KMEANS = kmeans, kmeans_by_masks, kmeans_by_scatter
# The function that is sharded, its arguments, and the plain function that it must match.
PROGRAMS = {
    **{f.__name__: (f, (_X,), f) for f in _ON_X},
    **{f.__name__: (f, (_X, _X[:3].copy()), f) for f in _KMEANS},
    **{f.__name__: (f, (_W, _X, _Y), f) for f in (logistic_gradient, descend)},
    "least_squares": (least_squares, (_X, _Y), least_squares),
    "grad": (pijit.grad(logistic_loss), (_W, _X, _Y), logistic_gradient),
}


def assert_matches(got, wanted):
    if isinstance(wanted, tuple | list | dict):
        assert type(got) is type(wanted)
        assert len(got) == len(wanted)
        for key in wanted if isinstance(wanted, dict) else range(len(wanted)):
            assert_matches(got[key], wanted[key])
        return
    if hasattr(got, "compute"):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        got = got.compute()
    else:
        assert type(got) is type(wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-12, strict=True)


@pytest.fixture(params=PROGRAMS)
def program(request):
    return PROGRAMS[request.param]


@pytest.fixture(scope="module")
def programs():
    return types.SimpleNamespace(x=_X, **{name: each[0] for name, each in PROGRAMS.items()})


@pytest.fixture(scope="session")
def matches():
    return assert_matches
