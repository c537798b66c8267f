"""Second derivatives in every mix of forward and reverse mode, against mpmath."""

import itertools

import jax
import mpmath
import numpy as np


def _by_mpmath(definition, point):
    hessian, at = np.zeros((point.size, point.size)), list(map(mpmath.mpf, point))
    with mpmath.workdps(20):  # mpmath.diff adds the digits that its differences lose.
        for i, j in itertools.combinations_with_replacement(range(point.size), 2):
            orders = np.bincount([i, j], minlength=point.size).tolist()
            entry = mpmath.diff(lambda *flat: definition(np.array(flat)), at, orders)
            hessian[i, j] = hessian[j, i] = entry
    return hessian


def assert_hessian(function, definition, point):
    """Both take a flat array to a number: `function` in JAX, and `definition` in mpmath."""
    expected = _by_mpmath(definition, point)
    for outer, inner in itertools.product((jax.jacfwd, jax.jacrev), repeat=2):
        found = jax.jit(outer(inner(function)))(point)
        modes = f"{outer.__name__} of {inner.__name__}"
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13, err_msg=modes)
