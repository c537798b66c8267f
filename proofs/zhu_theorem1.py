"""Zhu et al., Theorem 1 (eqs. 1-3): the marginal gradient is an expected complete-data gradient.

    d/dθ log Pr(Y | X; θ) = E[ d/dθ log Pr(Y, H | X; θ) ],    H ~ Pr(H | Y, X; θ)

The paper states it for the negative logarithms. The wrong twin takes H from the prior.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from proofs import cases, complete, library, marginal
from proofs.cases import Bag
from proofs.harness import Check, Sides, check

Scorer = Callable[[Array, Array], Array]


def linear(theta: Array, x: Array) -> Array:
    return x @ theta[0]


def mlp(theta: Array, x: Array) -> Array:
    return jnp.tanh(x @ theta[1] @ theta[1].T) @ theta[0]


def parameters(bag: Bag) -> np.ndarray:
    return np.stack([bag.w, bag.other_w])


def _choices(logits: Array) -> Array:
    return complete.as_logits(logits[:, 0]) if logits.shape[1] == 1 else logits


@functools.partial(jax.jit, static_argnums=0)
def marginal_gradient(scorer: Scorer, theta: Array, x: Array, labels: Array) -> Array:
    def log_marginal(theta: Array) -> Array:
        if len(labels) == 1:
            return marginal.noisy_or(scorer(theta, x)[:, 0], labels[0])
        return marginal.label_set(scorer(theta, x), labels)

    return jax.grad(log_marginal)(theta)


@functools.partial(jax.jit, static_argnums=0)
def complete_gradients(scorer: Scorer, theta: Array, x: Array) -> Array:
    """d/dθ log Pr(Y, H | X; θ), for every H."""
    return jax.jacfwd(lambda theta: complete.log_prior(_choices(scorer(theta, x))))(theta)


def expected_gradient(scorer: Scorer, bag: Bag, under: str = "posterior") -> np.ndarray:
    theta = parameters(bag)
    weights = getattr(complete.hidden(_choices(scorer(theta, bag.x)), bag.labels), under)
    return np.tensordot(weights, complete_gradients(scorer, theta, bag.x), 1)


def theorem(scorer: Scorer, bag: Bag) -> Sides:
    left = marginal_gradient(scorer, parameters(bag), bag.x, bag.labels)
    return Sides(left, expected_gradient(scorer, bag), expected_gradient(scorer, bag, "prior"))


THEOREM = [
    Check(f"Theorem 1: {model}, {name}", "Zhu 1-2", bags, functools.partial(theorem, scorer))
    for model, bags in [
        ("novel class", cases.with_novel),
        ("no novel class", cases.without_novel),
        ("noisy-OR", cases.binary),
    ]
    for name, scorer in [("linear", linear), ("MLP", mlp)]
]


@check("Theorem 1 sums over bags", "Zhu 3", cases.in_threes)
def sum_over_bags(bags: tuple[Bag, ...]) -> Sides:
    """Twin: the mean over bags in place of the sum."""

    def log_product(theta: Array) -> Array:
        each = [jnp.exp(marginal.label_set(linear(theta, bag.x), bag.labels)) for bag in bags]
        return jnp.log(jnp.prod(jnp.array(each)))

    expected = [expected_gradient(linear, bag) for bag in bags]
    return Sides(
        jax.grad(log_product)(parameters(bags[0])), np.sum(expected, 0), np.mean(expected, 0)
    )


@check("log_likelihood and its gradient", "Zhu 1", cases.label_sets)
def library_label_set(bag: Bag) -> Sides:
    """The library against both sides. Twin: a flipped sign."""
    theta = parameters(bag)
    logits, pull_back = jax.vjp(lambda theta: mlp(theta, bag.x), theta)
    value, slope = jax.value_and_grad(library.log_likelihood)(logits, bag.labels, bag.novel)
    (gradient,) = pull_back(slope)
    plain = marginal.label_set(logits, bag.labels), marginal_gradient(mlp, theta, bag.x, bag.labels)
    both = *plain, expected_gradient(mlp, bag)
    return Sides(both, (value, gradient, gradient), (value, -gradient, gradient))


@check("noisy_or_log_likelihood and its gradient", "Zhu 1, 6", cases.binary)
def library_noisy_or(bag: Bag) -> Sides:
    """Twin: a flipped sign."""
    value, slope = jax.value_and_grad(library.noisy_or_log_likelihood)(bag.scores, bag.positive)
    gradient = bag.x.T @ np.asarray(slope)
    plain = marginal_gradient(linear, parameters(bag), bag.x, bag.labels)[0]
    both = marginal.noisy_or(bag.scores, bag.positive), plain, expected_gradient(linear, bag)[0]
    return Sides(both, (value, gradient, gradient), (value, gradient, -gradient))
