"""Louis's identity: the Hessian of the marginal log-likelihood is

    E[ Hessian of log Pr(Y, H | X) ] + Cov[ gradient of log Pr(Y, H | X) ]

under the posterior. The twins drop the covariance, which is the information that hiding H costs.
"""

import jax
import numpy as np
from jax import Array

from proofs import cases, complete, library, marginal
from proofs.cases import Bag
from proofs.harness import Sides, check

marginal_hessian = jax.jit(jax.hessian(marginal.label_set))


@jax.jit
def complete_derivatives(logits: Array) -> tuple[Array, Array]:
    gradients = jax.jacfwd(complete.log_prior)
    return gradients(logits), jax.jacfwd(gradients)(logits)


def louis_terms(bag: Bag) -> tuple[np.ndarray, np.ndarray]:
    posterior = complete.hidden(bag.logits, bag.labels).posterior
    gradients, hessians = jax.device_get(complete_derivatives(bag.logits))
    gradients, expected = (
        gradients.reshape(len(posterior), -1),
        np.tensordot(posterior, hessians, 1),
    )
    return expected, np.cov(gradients.T, aweights=posterior, bias=True).reshape(expected.shape)


@check("The Hessian, by Louis's identity", "ours", cases.with_novel)
def identity(bag: Bag) -> Sides:
    expected, covariance = louis_terms(bag)
    return Sides(marginal_hessian(bag.logits, bag.labels), expected + covariance, expected)


def largest_bags() -> list[Bag]:
    return [bag for bag in cases.with_novel() if len(bag.x) == max(cases.SIZES)]


@check("jax.hessian of log_likelihood", "ours", largest_bags)
def library_hessian(bag: Bag) -> Sides:
    expected, covariance = louis_terms(bag)
    found = library.hessian(bag.logits, bag.labels)
    both = marginal_hessian(bag.logits, bag.labels), expected + covariance
    return Sides(both, (found, found), (found, expected))
