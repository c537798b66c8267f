"""Logits for bags that are larger than any in training.

A bag that is k times as large gives its background k times as many chances to look like a class.
Each rule here takes that back, and none depends on the order of a bag's instances. They are given
only bags of more than `largest` instances.
"""

import numpy as np
from scipy.special import softmax

from mimljax.bags import Bags

# Attention that fully made up for the size would pick out the background's lookalikes too.
_ATTENTION_FRACTION = 0.5
# The dilution that is left stands in for the rest of the shift, up to this many nats.
_MOST_DILUTION = 0.85


def log_ratios(bags: Bags, largest: int) -> np.ndarray:
    """log k of each instance's bag, `[instances, 1]`."""
    return np.log(bags.sizes / largest).astype(np.float32)[bags.bag_of_instance, None]


def with_background_raised(
    logits: np.ndarray, bags: Bags, amounts: np.ndarray, has_novel_class: bool
) -> np.ndarray:
    """For a softmax. The background is the novel class, or else each bag's commonest class."""
    background = np.zeros(len(bags), int)
    if not has_novel_class:
        totals = np.add.reduceat(softmax(logits.astype(float), axis=1), bags.offsets[:-1])
        background = totals.argmax(1)
    is_background = background[bags.bag_of_instance, None] == np.arange(logits.shape[1])
    return np.asarray(logits + amounts * is_background)


def with_sharper_attention(logits: np.ndarray, bags: Bags, largest: int) -> np.ndarray:
    """A few instances keep their weight among n if the attention scores grow as log n."""
    scores, attention = np.hsplit(logits, 2)
    amounts = log_ratios(bags, largest)
    factors = 1 + _ATTENTION_FRACTION * amounts / np.float32(np.log(max(largest, 2)))
    dilution = np.minimum((1 - _ATTENTION_FRACTION) * amounts, _MOST_DILUTION)
    return np.hstack([scores - amounts + dilution, attention * factors])


def strongest(logits: np.ndarray, bags: Bags, largest: int) -> tuple[np.ndarray, Bags]:
    """Bags of `largest` instances, with each class's highest logits less log k.

    In a mean over the whole bag, the background would dilute a few positive instances.
    """
    lowered = bags.split(logits - log_ratios(bags, largest))
    kept = np.concatenate([np.sort(in_bag, axis=0)[-largest:] for in_bag in lowered])
    return kept, Bags.from_arrays(kept, np.full(len(bags), largest))
