"""Theorem 1 of Zhu et al. for bMCL, where a bag holds exactly one of K classes, or none.

Each instance j has each class k with probability p_jk, and q_k = 1 - prod_j (1 - p_jk).

    Pr(Y | X) = sum over the allowed k of  q_k prod_{t != k} (1 - q_t)

The hidden variable may be every instance's labels, or only the bag's class.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from proofs import cases, library
from proofs.cases import Bag
from proofs.harness import Sides, check


def with_any_classes_allowed() -> list[Bag]:
    """No class allowed is a negative bag."""
    masks = itertools.cycle(itertools.product([False, True], repeat=cases.CLASSES))
    bags = zip(cases.without_novel(), masks, strict=False)
    return [bag._replace(labels=np.array(mask)) for bag, mask in bags]


def positive() -> list[Bag]:
    return [bag for bag in with_any_classes_allowed() if bag.labels.any()]


def log_marginal(w: Array, x: Array, allowed: Array) -> Array:
    q = 1 - jnp.prod(1 - jax.nn.sigmoid(x @ w), 0)
    alone = jnp.prod(jnp.where(np.eye(len(q), dtype=bool), q, 1 - q), 1)
    return jnp.log(jnp.where(allowed.any(), jnp.sum(alone * allowed), jnp.prod(1 - q)))


marginal = jax.jit(jax.value_and_grad(log_marginal))


def by_enumeration(bag: Bag) -> tuple[float, np.ndarray, np.ndarray]:
    """log Pr(Y | X), and the expected complete-data gradient under the posterior and the prior."""
    p = expit(bag.logits)
    hidden = np.indices([2] * p.size).reshape(p.size, -1).T.reshape(-1, *p.shape)
    prior, held = np.where(hidden, p, 1 - p).prod((1, 2)), hidden.any(1)
    fits = (held.sum(1) == bag.labels.any()) & ~(held & ~bag.labels).any(1)
    gradients, evidence = bag.x.T @ (hidden - p), prior[fits].sum()
    posterior = fits * prior / evidence
    return (
        np.log(evidence),
        np.tensordot(posterior, gradients, 1),
        np.tensordot(prior, gradients, 1),
    )


@check("Theorem 1: one of K, hidden instances", "Zhu 1", with_any_classes_allowed)
def hidden_instances(bag: Bag) -> Sides:
    """Twin: the prior in place of the posterior."""
    value, gradient, wrong = by_enumeration(bag)
    return Sides(marginal(bag.w, bag.x, bag.labels), (value, gradient), (value, wrong))


@check("Theorem 1: one of K, hidden class", "Zhu 1", positive)
def hidden_class(bag: Bag) -> Sides:
    """What bMCL's E and M steps rest on. Twin: equal weight for every allowed class."""
    classes = np.eye(cases.CLASSES, dtype=bool)[bag.labels]
    values, gradients, _ = zip(
        *(by_enumeration(bag._replace(labels=k)) for k in classes), strict=True
    )
    expected = np.average(gradients, 0, weights=np.exp(values))
    return Sides(marginal(bag.w, bag.x, bag.labels)[1], expected, np.mean(gradients, 0))


@check("one_of_k_log_likelihood and its gradient", "Zhu 1", with_any_classes_allowed)
def library_one_of_k(bag: Bag) -> Sides:
    """Twin: a flipped sign."""
    value, slope = library.one_of_k(bag.logits, bag.labels)
    gradient = bag.x.T @ slope
    both = *marginal(bag.w, bag.x, bag.labels), *by_enumeration(bag)[:2]
    return Sides(both, (value, gradient) * 2, (value, -gradient) * 2)
