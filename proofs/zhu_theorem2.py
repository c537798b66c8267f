"""Zhu et al., Theorem 2 (eqs. 4-11): under noisy-OR, DiscEM's gradient is MIL-Boost's.

The parameters θ are the scores h themselves; any scorer follows by the chain rule. Row j of a
derivative below is d/dθ of instance j's term.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from proofs import cases, complete, library, marginal
from proofs.cases import Bag
from proofs.harness import Sides, check


@jax.jit
def instance_probability(h: Array) -> Array:
    """Eq. 5."""
    return 1 / (1 + jnp.exp(-h))


@jax.jit
def bag_probability(h: Array) -> Array:
    """Eq. 6."""
    return 1 - jnp.prod(1 - instance_probability(h))


@jax.jit
def loss(h: Array, y: int) -> Array:
    """Eq. 7, for one bag."""
    return -((y == 1) * jnp.log(bag_probability(h)) + (y == -1) * jnp.log(1 - bag_probability(h)))


d_p = jax.jit(jax.jacfwd(instance_probability))
d_log_p = jax.jit(jax.jacfwd(lambda h: jnp.log(instance_probability(h))))
d_log_not_p = jax.jit(jax.jacfwd(lambda h: jnp.log(1 - instance_probability(h))))
d_loss = jax.jit(jax.grad(loss))


def d_log_marginal(h: np.ndarray, positive: bool) -> np.ndarray:
    return marginal.with_gradient(h, positive)[1]


def sign(bag: Bag) -> int:
    return 1 if bag.positive else -1


def coefficients(h: np.ndarray, y: int, p_i: float) -> np.ndarray:
    """What multiplies d p_ij in eqs. 4 and 8."""
    p = np.asarray(instance_probability(h))
    return -1 / (1 - p) if y == -1 else (1 - p_i) / (p_i * (1 - p))


def weights(h: np.ndarray, y: int) -> np.ndarray:
    """Eq. 8."""
    return coefficients(h, y, float(bag_probability(h))) * np.diag(d_p(h))


@check("The loss is the marginal likelihood", "Zhu 5-7", cases.binary)
def loss_is_marginal(bag: Bag) -> Sides:
    """Twin: the other label."""
    return Sides(
        -marginal.with_gradient(bag.scores, bag.positive)[0],
        loss(bag.scores, sign(bag)),
        loss(bag.scores, -sign(bag)),
    )


@check("Theorem 2", "Zhu 4", cases.binary)
def theorem(bag: Bag) -> Sides:
    """Twin: without the factor 1 / (1 - p_ij)."""
    h = bag.scores
    factors = coefficients(h, sign(bag), float(bag_probability(h)))
    dropped = factors * (1 - np.asarray(instance_probability(h)))
    return Sides(
        d_log_marginal(h, bag.positive), factors @ np.asarray(d_p(h)), dropped @ np.asarray(d_p(h))
    )


@check("MIL-Boost's weights are minus the gradient", "Zhu 8", cases.binary)
def weights_are_the_gradient(bag: Bag) -> Sides:
    """Twin: a flipped sign."""
    closed_form = weights(bag.scores, sign(bag))
    return Sides(-np.asarray(d_loss(bag.scores, sign(bag))), closed_form, -closed_form)


@check("milboost_weights", "Zhu 8", cases.binary)
def library_weights(bag: Bag) -> Sides:
    """Against autodiff and against the closed form. Twin: the weights of the other label."""
    found, other = (
        library.noisy_or(bag.scores, label).weights for label in (bag.positive, not bag.positive)
    )
    both = d_log_marginal(bag.scores, bag.positive), weights(bag.scores, sign(bag))
    return Sides(both, (found, found), (other, other))


@check("Negative bags, each step", "Zhu 9", cases.negative)
def negative_bags(bag: Bag) -> Sides:
    """Twin: p_ij in place of 1 - p_ij."""
    h, p = bag.scores, np.asarray(instance_probability(bag.scores))
    steps = [np.asarray(d_log_not_p(h)).sum(0), -1 / (1 - p) @ np.asarray(d_p(h))]
    return Sides([d_log_marginal(h, False)] * 2, steps, [steps[0], -1 / p @ np.asarray(d_p(h))])


def assignments(m: int) -> list[tuple[int, ...]]:
    """Every H, starting with the one that is all negative."""
    return list(itertools.product((-1, 1), repeat=m))


def chance(p: np.ndarray, hidden: tuple[int, ...]) -> float:
    return float(
        np.prod([p_j if y_j == 1 else 1 - p_j for p_j, y_j in zip(p, hidden, strict=True)])
    )


def posterior(h: np.ndarray) -> np.ndarray:
    """Eq. 10."""
    p, p_i = np.asarray(instance_probability(h)), float(bag_probability(h))
    return np.array(
        [chance(p, hidden) / p_i if 1 in hidden else 0 for hidden in assignments(len(h))]
    )


@check("The posterior of a positive bag", "Zhu 10", cases.positive)
def positive_posterior(bag: Bag) -> Sides:
    """Twin: the prior."""
    by_bayes = complete.hidden(complete.as_logits(bag.scores), bag.labels)
    return Sides(by_bayes.posterior, posterior(bag.scores), by_bayes.prior)


@check("Positive bags, each of seven steps", "Zhu 11", cases.positive)
def positive_bags(bag: Bag) -> Sides:
    """Twin: the assignment that is all negative is not taken out again."""
    h, m = bag.scores, len(bag.scores)
    p, p_i = np.asarray(instance_probability(h)), float(bag_probability(h))
    dp, d_log = np.asarray(d_p(h)), {1: np.asarray(d_log_p(h)), -1: np.asarray(d_log_not_p(h))}
    every = assignments(m)

    def over_instances(term) -> np.ndarray:
        return sum(term(j) for j in range(m)) / p_i

    def over(some: list[tuple[int, ...]], j: int) -> np.ndarray:
        return sum(chance(p, hidden) * d_log[hidden[j]][j] for hidden in some)

    d_complete = [sum(d_log[y][j] for j, y in enumerate(hidden)) for hidden in every]
    steps = [
        posterior(h) @ d_complete,
        sum(
            chance(p, hidden) / p_i * d for hidden, d in zip(every[1:], d_complete[1:], strict=True)
        ),
        over_instances(lambda j: over(every, j) - over(every[:1], j)),
        over_instances(
            lambda j: (
                sum(chance(p[j : j + 1], (y,)) * d_log[y][j] for y in (-1, 1))
                - np.prod(1 - p) * d_log[-1][j]
            )
        ),
        over_instances(
            lambda j: p[j] * d_log[1][j] + (1 - p[j]) * d_log[-1][j] - (1 - p_i) * d_log[-1][j]
        ),
        over_instances(lambda j: dp[j] - dp[j] - (1 - p_i) * d_log[-1][j]),
        sum((1 - p_i) / (p_i * (1 - p[j])) * dp[j] for j in range(m)),
    ]
    twin = [*steps[:2], over_instances(lambda j: over(every, j)), *steps[3:]]
    return Sides([d_log_marginal(h, True)] * 7, steps, twin)
