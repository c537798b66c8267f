"""Second derivatives in every mix of forward and reverse mode, against mpmath."""

import itertools

import jax
import mpmath
import numpy as np


def _by_differences(definition, point):
    """With 60 digits, a step of 1e-20 leaves 20 of them right."""
    hessian = np.zeros((point.size, point.size))
    with mpmath.workdps(60):
        step = mpmath.mpf("1e-20")
        centre, moves = point.astype(object) * mpmath.mpf(1), np.eye(point.size, dtype=int) * step
        for i, j in itertools.combinations_with_replacement(range(point.size), 2):
            signs = itertools.product((1, -1), repeat=2)
            total = sum(a * b * definition(centre + a * moves[i] + b * moves[j]) for a, b in signs)
            hessian[i, j] = hessian[j, i] = total / (2 * step) ** 2
    return hessian


def assert_hessian(function, definition, point):
    """Both take a flat array to a number: `function` in JAX, and `definition` in mpmath."""
    expected = _by_differences(definition, point)
    for outer, inner in itertools.product((jax.jacfwd, jax.jacrev), repeat=2):
        found = jax.jit(outer(inner(function)))(point)
        modes = f"{outer.__name__} of {inner.__name__}"
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13, err_msg=modes)
