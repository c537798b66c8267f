"""Zhu et al., Theorem 1 (eqs. 1-3): the marginal gradient is an expected complete-data gradient.

    d/dθ log Pr(Y | X; θ) = E[ d/dθ log Pr(Y, H | X; θ) ],    H ~ Pr(H | Y, X; θ)

The paper states it for the negative logarithms. The wrong twin takes H from the prior.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from proofs import cases, complete, library, marginal
from proofs.cases import Bag
from proofs.harness import Check, Sides, check


def scorer(theta: Array, x: Array, is_mlp: Array | bool) -> Array:
    """Linear, or with a hidden layer."""
    return jnp.where(is_mlp, jnp.tanh(x @ theta[1] @ theta[1].T), x) @ theta[0]


def parameters(bag: Bag) -> np.ndarray:
    return np.stack([bag.w, bag.other_w])


def _choices(logits: Any) -> Any:
    return complete.as_logits(logits[:, 0]) if logits.shape[1] == 1 else logits


class Derivatives(NamedTuple):
    logits: np.ndarray
    value: np.ndarray
    """log Pr(Y | X; θ)"""
    marginal: np.ndarray
    """Its gradient."""
    complete: np.ndarray
    """d/dθ log Pr(Y, H | X; θ), for every H."""
    of_logits: np.ndarray


@jax.jit
def _derivatives(theta: Array, x: Array, labels: Array, is_mlp: Array) -> Derivatives:
    score = functools.partial(scorer, x=x, is_mlp=is_mlp)

    def log_marginal(theta: Array) -> Array:
        if len(labels) == 1:
            return marginal.noisy_or(score(theta)[:, 0], labels[0])
        return marginal.label_set(score(theta), labels)

    def log_complete(theta: Array) -> tuple[Array, Array]:
        return complete.log_prior(_choices(score(theta))), score(theta)

    value = jax.value_and_grad(log_marginal)(theta)
    return Derivatives(score(theta), *value, *jax.jacfwd(log_complete)(theta))


def derivatives(bag: Bag, is_mlp: bool) -> Derivatives:
    return jax.device_get(_derivatives(parameters(bag), bag.x, bag.labels, is_mlp))


def expected_gradient(bag: Bag, at: Derivatives, under: str = "posterior") -> np.ndarray:
    weights = getattr(complete.hidden(_choices(at.logits), bag.labels), under)
    return np.tensordot(weights, at.complete, 1)


def theorem(is_mlp: bool, bag: Bag) -> Sides:
    at = derivatives(bag, is_mlp)
    return Sides(at.marginal, expected_gradient(bag, at), expected_gradient(bag, at, "prior"))


THEOREM = [
    Check(f"Theorem 1: {model}, {name}", "Zhu 1-2", bags, functools.partial(theorem, name == "MLP"))
    for model, bags in [
        ("novel class", cases.with_novel),
        ("no novel class", cases.without_novel),
        ("noisy-OR", cases.binary),
    ]
    for name in ("linear", "MLP")
]


@jax.jit
@jax.grad
def d_log_product(theta: Array, xs: list[Array], labels: list[Array]) -> Array:
    each = map(marginal.label_set, (scorer(theta, x, False) for x in xs), labels)
    return jnp.log(jnp.prod(jnp.exp(jnp.array(list(each)))))


def of_three_sizes() -> list[tuple[Bag, ...]]:
    return [bags for bags in cases.in_threes() if len({len(bag.x) for bag in bags}) == 3]


@check("Theorem 1 sums over bags", "Zhu 3", of_three_sizes)
def sum_over_bags(bags: tuple[Bag, ...]) -> Sides:
    """Twin: the mean over bags in place of the sum."""
    xs, labels = [bag.x for bag in bags], [bag.labels for bag in bags]
    expected = [expected_gradient(bag, derivatives(bag, False)) for bag in bags]
    left = d_log_product(parameters(bags[0]), xs, labels)
    return Sides(left, np.sum(expected, 0), np.mean(expected, 0))


def _against_both_sides(bag: Bag, at: Derivatives, value: np.ndarray, slope: np.ndarray) -> Sides:
    """Twin: a flipped sign."""
    gradient = np.tensordot(slope.reshape(at.logits.shape), at.of_logits, 2)
    both = at.value, at.marginal, expected_gradient(bag, at)
    return Sides(both, (value, gradient, gradient), (value, -gradient, gradient))


@check("log_likelihood and its gradient", "Zhu 1", cases.label_sets)
def library_label_set(bag: Bag) -> Sides:
    at = derivatives(bag, True)
    return _against_both_sides(bag, at, *library.label_set(at.logits, bag.labels)[:2])


@check("noisy_or_log_likelihood and its gradient", "Zhu 1, 6", cases.binary)
def library_noisy_or(bag: Bag) -> Sides:
    at = derivatives(bag, True)
    return _against_both_sides(bag, at, *library.noisy_or(at.logits[:, 0], bag.positive)[:2])
