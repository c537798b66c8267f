"""With one known class, the model of Pham et al. is the noisy-OR of Zhu et al.

The novel class plays the negative, and an instance's score is its class logit minus its novel one.
"""

import numpy as np

from proofs import cases, library, marginal, zhu_theorem2
from proofs.cases import Bag
from proofs.harness import Sides, check


def two_logits(bag: Bag) -> np.ndarray:
    novel = bag.x @ bag.other_w[:, 0]
    return np.column_stack([novel, novel + bag.scores])


@check("One known class gives noisy-OR", "Pham 2, Zhu 6", cases.binary)
def same_likelihood(bag: Bag) -> Sides:
    """Twin: the class logit alone as the score."""
    logits, y = two_logits(bag), zhu_theorem2.sign(bag)
    return Sides(
        marginal.with_gradient(logits, bag.labels)[0],
        -float(zhu_theorem2.loss(bag.scores, y)),
        -float(zhu_theorem2.loss(logits[:, 1], y)),
    )


@check("milboost_weights is posterior minus prior", "Pham 4, Zhu 8", cases.binary)
def same_weights(bag: Bag) -> Sides:
    """Twin: the posterior alone."""
    posterior = library.label_set(two_logits(bag), bag.labels).posterior[:, 1]
    prior = np.asarray(zhu_theorem2.instance_probability(bag.scores))
    return Sides(library.noisy_or(bag.scores, bag.positive).weights, posterior - prior, posterior)
