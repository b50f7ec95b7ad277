"""Functions that SciPy computes and that are linear, so that a unit vector shows each column."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, sparse
from scipy.sparse.linalg import aslinearoperator, spsolve

import pijit

DENSE = np.random.default_rng(0).normal(size=(6, 6))
MATRIX, X = sparse.csr_array(np.triu(DENSE, -1)), np.sin(np.arange(6.0))
COMPLEX = sparse.coo_array(DENSE + 1j * DENSE.T)

LINEAR = {
    "product": lambda x: MATRIX @ x,
    "from_the_left": lambda x: x.reshape(1, 6) @ MATRIX,
    "method": lambda x: MATRIX.T.dot(MATRIX.dot(x)),
    "complex": lambda x: (COMPLEX @ (x * (1 + 2j))).imag,
    "solution": lambda x: spsolve(MATRIX, x),
    "gaussian": lambda x: ndimage.gaussian_filter(x.reshape(2, 3), (0.7, 3), (1, 0), mode="mirror"),
    "off_centre": lambda x: ndimage.convolve(x.reshape(3, 2), DENSE[:3, :4], origin=(1, -2)),
    "uniform": lambda x: ndimage.uniform_filter1d(x, 4, mode="nearest"),
    "wrapped": lambda x: ndimage.gaussian_laplace(x, 0.6, mode="wrap", truncate=12),
    "constant": lambda x: ndimage.sobel(x.reshape(2, 3), 0, mode="constant", cval=2.0),
}


@pytest.mark.parametrize("name", LINEAR)
def test_the_jacobian_is_the_functions_matrix(name):
    function = LINEAR[name]
    wanted = np.stack([function(unit) - function(0 * unit) for unit in np.eye(6)], -1)
    assert_allclose(pijit.jacobian(function)(X), wanted, atol=1e-12)


@pytest.mark.parametrize("linear", [LINEAR["product"], LINEAR["uniform"]])
def test_forward_mode_and_second_order(linear):
    matrix = np.stack([linear(unit) for unit in np.eye(6)], -1)
    assert_allclose(pijit.jvp(linear, (X,), (DENSE[0],))[1], matrix @ DENSE[0])
    curvature = pijit.hessian(lambda x: np.sum(linear(x) ** 2))(X)
    assert_allclose(curvature, 2 * matrix.T @ matrix, atol=1e-12)


def test_a_sparse_product_in_a_loop():
    def march(x, matrix):
        y = x.copy()
        for _ in range(9):
            y += 0.1 * (matrix @ y)
        return y[0]

    steps = np.linalg.matrix_power(np.eye(6) + 0.1 * MATRIX.toarray(), 9)
    assert_allclose(pijit.grad(march)(X, MATRIX), steps[0])


def test_a_matrix_that_changes_or_is_not_sparse_is_refused():
    matrix = MATRIX.copy()
    _, pullback = pijit.vjp(lambda x: matrix @ x, X)
    matrix *= 2
    with pytest.raises(pijit.GradientError, match="was changed"):
        pullback(X)
    operator = aslinearoperator(MATRIX)
    with pytest.raises(pijit.GradientError, match="no derivative"):
        pijit.grad(lambda x: (operator @ x).sum())(X)
