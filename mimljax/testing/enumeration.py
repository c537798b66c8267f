"""What a bag model should give, from a sum over every assignment of labels to instances."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.testing.cases import Case, describe

LogJoint = Callable[[Array, Array, Array], Array]

# What JAX raises when a function needs concrete values. A set of them raises a plain TypeError.
NEEDS_VALUES = (TypeError, jax.errors.JAXIndexError, jax.errors.TracerArrayConversionError)


class Answer(NamedTuple):
    value: np.ndarray
    gradient: np.ndarray
    """The gradient with respect to the logits."""


class Enumeration:
    """The exact answer for bags of one shape, by a sum over every assignment of hidden labels."""

    def __init__(self, log_joint: LogJoint, example: Case) -> None:
        size, columns = example.logits.shape
        self._log_joint = log_joint
        self._hidden = np.indices([columns] * size).reshape(size, -1).T
        self._terms: Callable[..., tuple[Array, Array]]
        self._terms = jax.jit(jax.vmap(jax.value_and_grad(self._term), (None, None, 0)))
        try:
            jax.eval_shape(self._terms, example.logits, example.labels, self._hidden)
        except NEEDS_VALUES:  # A definition may be plain Python, with `if` and sets.
            self._terms = self._one_at_a_time

    def _term(self, logits: Array, labels: Array, hidden: Array) -> Array:
        value = jnp.asarray(self._log_joint(logits, labels, hidden), logits.dtype)
        if value.shape:
            raise ValueError(
                f"log_joint returned shape {value.shape}. It must return one number: add up the "
                "terms of the instances."
            )
        return value

    def _one_at_a_time(self, *arrays: np.ndarray) -> tuple[Array, Array]:
        logits, labels, every = map(jnp.asarray, arrays)
        values = np.zeros(len(every))
        gradients = np.zeros((len(every), *logits.shape))
        for row, hidden in enumerate(every):
            values[row] = self._term(logits, labels, hidden)
            try:
                if np.isfinite(values[row]):
                    gradients[row] = jax.grad(self._term)(logits, labels, hidden)
            except NEEDS_VALUES as error:
                raise TypeError(
                    "JAX cannot differentiate log_joint by the logits, which Theorem 1 needs. "
                    "Compute with them in jax.numpy, not in NumPy, SciPy or math."
                ) from error
        return jnp.asarray(values), jnp.asarray(gradients)

    def __call__(self, case: Case) -> Answer:
        """The log of the sum, and the posterior mean of the terms' gradients (Theorem 1)."""
        values, gradients = map(np.asarray, self._terms(case.logits, case.labels, self._hidden))
        possible = values != -np.inf
        undefined = possible & ~(np.isfinite(values) & np.isfinite(gradients).all((1, 2)))
        if undefined.any():
            row = undefined.argmax()
            what = "has no finite gradient" if np.isfinite(values[row]) else f"is {values[row]}"
            raise AssertionError(
                f"log_joint {what}.\n{describe(case, hidden=self._hidden[row])}\n"
                "Return jnp.where(possible, log_probability, -jnp.inf)."
            )
        total = np.logaddexp.reduce(values)
        posterior = np.exp(values[possible] - total)
        return Answer(np.asarray(total), np.tensordot(posterior, gradients[possible], 1))
