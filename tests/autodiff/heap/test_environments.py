"""The environments in which the gradients of weights gather. See also `test_subroutines.py`."""

import numpy as np

import pijit

X = np.arange(3.0)


def test_the_gradients_of_weights_pay_nothing_for_their_environment(graph_of):
    weight = X + 1
    gradient = pijit.grad(lambda x: x @ weight, weights=[weight])
    names = {op.name for op in graph_of(lambda x: gradient(x), X).ops()}
    assert not any(name.startswith(("env_", "dict_", "list_")) for name in names)


def test_weights_in_a_recursion():
    weight, unused = X + 1, np.ones(2)

    def power(x, n):
        return x if n == 0 else weight * power(x, n - 1)

    gradient = pijit.grad(lambda x, n: power(x, n).sum(), weights=(weight, unused))
    np.testing.assert_equal(gradient(X, 4), (weight**4, (4 * weight**3 * X, np.zeros(2))))
