"""Pham et al., eqs. 1-4: the complete log-likelihood, and EM's surrogate g(w, w').

With the entropy of the posterior at w' added, g touches the log-likelihood at w', has its
gradient there, and lies below it everywhere. So a step that raises g cannot lower the likelihood.
The constant log p(X) is left out throughout.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import entr

from proofs import cases, complete, library, marginal
from proofs.cases import Bag
from proofs.harness import Sides, at_most, check


def instance_model(indicator: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """Eq. 2, for every instance of every assignment."""
    return np.exp(indicator * logits).prod(-1) / np.exp(logits).sum(-1)


@jax.jit
def surrogate(w: Array, x: Array, instance_posterior: Array) -> Array:
    """Eq. 4, whose constant ζ is 0 here."""
    return jnp.sum(instance_posterior * (x @ w)) - jnp.sum(jnp.log(jnp.exp(x @ w).sum(1)))


d_surrogate = jax.jit(jax.grad(surrogate))


def log_likelihood(w: np.ndarray, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return marginal.with_gradient(x @ w, labels)[0]


def d_log_likelihood(w: np.ndarray, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return x.T @ marginal.with_gradient(x @ w, labels)[1]


@check("The joint sums to the likelihood", "Pham 1-2", cases.with_novel)
def joint(bag: Bag) -> Sides:
    """Twin: without the factor p(Y | y)."""
    hidden = complete.hidden(bag.logits, bag.labels)
    product = instance_model(hidden.indicators, bag.logits).prod(1)
    return Sides(
        log_likelihood(bag.w, bag.x, bag.labels),
        np.log(hidden.gives_labels @ product),
        np.log(product.sum()),
    )


@check("The complete log-likelihood", "Pham 3", cases.with_novel)
def complete_log_likelihood(bag: Bag) -> Sides:
    """For the assignments that give the labels. Twin: no normaliser."""
    hidden = complete.hidden(bag.logits, bag.labels)
    indicator = hidden.indicators[hidden.gives_labels == 1]
    scores = np.einsum("hic,dc,id->h", indicator, bag.w, bag.x)
    left = np.log(instance_model(indicator, bag.logits).prod(1))
    return Sides(left, scores - np.log(np.exp(bag.logits).sum(1)).sum(), scores)


@check("The surrogate is its expectation", "Pham 4", cases.with_novel)
def expectation(bag: Bag) -> Sides:
    """Twin: the prior in place of the posterior."""
    hidden = complete.hidden(bag.logits, bag.labels)
    left = hidden.posterior @ np.asarray(complete.log_prior(bag.x @ bag.other_w))
    return Sides(
        left,
        *(
            surrogate(bag.other_w, bag.x, p)
            for p in (hidden.instance_posterior, hidden.instance_prior)
        ),
    )


@check("The surrogate has the likelihood's gradient", "Pham 4", cases.with_novel)
def same_gradient(bag: Bag) -> Sides:
    """Twin: the prior in place of the posterior."""
    hidden = complete.hidden(bag.logits, bag.labels)
    slopes = (
        d_surrogate(bag.w, bag.x, p) for p in (hidden.instance_posterior, hidden.instance_prior)
    )
    return Sides(d_log_likelihood(bag.w, bag.x, bag.labels), *slopes)


@check("Surrogate + entropy touches the likelihood", "Pham 4", cases.with_novel)
def touches(bag: Bag) -> Sides:
    """Twin: no entropy."""
    hidden = complete.hidden(bag.logits, bag.labels)
    g = float(surrogate(bag.w, bag.x, hidden.instance_posterior))
    return Sides(log_likelihood(bag.w, bag.x, bag.labels), g + entr(hidden.posterior).sum(), g)


@check("Surrogate + entropy lies below it", "Pham 4", cases.with_novel)
def lies_below(bag: Bag) -> Sides:
    """Near w' and far from it. Twin: the instances' own entropies, which add up to more."""
    hidden = complete.hidden(bag.logits, bag.labels)
    points = [bag.w + distance * bag.other_w for distance in (-1, -0.01, 0.01, 3)]
    g = np.array([surrogate(w, bag.x, hidden.instance_posterior) for w in points])
    likelihood = np.array([log_likelihood(w, bag.x, bag.labels) for w in points])
    apart = entr(hidden.instance_posterior).sum()
    return at_most(g, likelihood - entr(hidden.posterior).sum(), likelihood - apart)


@check("EM never lowers the likelihood", "Pham 4", cases.in_threes)
def em_climbs(bags: tuple[Bag, ...]) -> Sides:
    """Five backtracking steps: each gains at least what g gains. Twin: the step reversed."""

    def likelihood(w: np.ndarray) -> float:
        return sum(float(log_likelihood(w, bag.x, bag.labels)) for bag in bags)

    def em_step(w: np.ndarray) -> tuple[np.ndarray, float]:
        data = [(bag.x, complete.hidden(bag.x @ w, bag.labels).instance_posterior) for bag in bags]
        step = 4 * sum(np.asarray(d_surrogate(w, *pair)) for pair in data)
        while (
            gain := sum(
                float(surrogate(w + step, *pair)) - float(surrogate(w, *pair)) for pair in data
            )
        ) < 0:
            step /= 2
        return step, gain

    w, rows = bags[0].w, []
    for _ in range(5):
        step, gain = em_step(w)
        rows.append((likelihood(w) + gain, likelihood(w + step), likelihood(w - step)))
        w = w + step
    return at_most(*np.transpose(rows))


@check("posterior", "Pham 4", cases.label_sets)
def library_posterior(bag: Bag) -> Sides:
    """Against Bayes' rule, and against autodiff of the enumeration. Twin: the prior."""
    hidden = complete.hidden(bag.logits, bag.labels)
    by_autodiff = marginal.with_gradient(bag.logits, bag.labels)[1] + hidden.instance_prior
    found = library.label_set(bag.logits, bag.labels).posterior
    return Sides(
        (hidden.instance_posterior, by_autodiff), (found, found), (hidden.instance_prior, found)
    )
