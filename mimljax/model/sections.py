"""Cutting a long bag into sections that are like the training bags.

What a model learns of a bag as a whole, its context and its thresholds, holds for the length of a
training bag. An hour's recording has another context every few seconds.
"""

import math
from typing import NamedTuple

import numpy as np

from mimljax.bags import Bags
from mimljax.io.chronology import time_order
from mimljax.model.sizes import Sizes

# A bag is cut if it is this factor above the largest in training.
_LONG = 1.2
# The longest section has at most this many places for a cut, which bounds the work.
_MOST_STEPS = 64
_COSTS_TRIED = 48
_RIDGE = 0.03
# Without this pull towards the mean size, a loud event would get a short section to itself.
_PULL = 6
# Standard errors by which neighbours must be more alike than rows in a random order are.
_ORDERED = 3


class Sections(NamedTuple):
    rows: np.ndarray
    """The instances' rows, section after section. A bag that is not long is one section."""
    sizes: np.ndarray
    bags: np.ndarray
    """The bag of each section."""

    @property
    def of_instance(self) -> np.ndarray:
        """The section that holds each row."""
        return self.restored(np.repeat(np.arange(len(self.sizes)), self.sizes))

    def restored(self, values: np.ndarray) -> np.ndarray:
        """From the order of `rows` back to that of the instances."""
        result = np.empty_like(values)
        result[self.rows] = values
        return result


def _whitened(logits: np.ndarray) -> np.ndarray:
    """In units of the changes between neighbours, so that what lasts counts for the most."""
    changes = np.diff(logits, axis=0)
    variances, directions = np.linalg.eigh(changes.T @ changes / (2 * len(changes)))
    variances += _RIDGE * variances.mean() + np.finfo(float).tiny
    return np.asarray((logits - logits.mean(0)) @ directions / np.sqrt(variances * len(variances)))


def _explained(logits: np.ndarray, places: np.ndarray, fewest: int, most: int) -> np.ndarray:
    """`[places, most]`: the sum of squares that a section's mean explains.

    Column j is for the section that ends at the row's place, and begins `most - j` places before.
    """
    totals = np.pad(_whitened(logits).cumsum(0), ((1, 0), (0, 0)))[places]
    explained = np.full((len(places), most), -np.inf)
    for steps in range(fewest, min(most, len(places) - 1) + 1):
        squares = ((totals[steps:] - totals[:-steps]) ** 2).sum(1)
        explained[steps:, most - steps] = squares / (places[steps:] - places[:-steps])
    return explained


def _cuts_at_changes(logits: np.ndarray, sizes: Sizes) -> np.ndarray:
    """The offsets of sections within which the logits vary little, of the mean size on average.

    Dynamic programming finds the best cuts for each of many costs of a section, all at once.
    """
    step = math.ceil(sizes.largest / _MOST_STEPS)
    places = np.append(np.arange(0, len(logits), step), len(logits))
    fewest, most = max(sizes.smallest // (2 * step), 1), sizes.largest // step
    gains = _explained(logits, places, fewest, most)
    gains -= _PULL * np.log(step * np.arange(most, 0, -1) / sizes.mean) ** 2
    costs = np.geomspace(0.1, max(gains.max(), 1), _COSTS_TRIED)

    # The first `most` rows stand for places before the bag's start.
    best = np.full((most + len(places), len(costs)), -np.inf)
    best[most] = 0
    previous, counts = np.zeros((2, len(places), len(costs)), np.int32)
    columns = np.arange(len(costs))
    for place in range(fewest, len(places)):
        options = best[place : place + most] + gains[place, :, None]
        chosen = options.argmax(0)
        best[place + most] = options[chosen, columns] - costs
        previous[place] = place - most + chosen
        counts[place] = counts[previous[place], columns] + 1

    nearest = np.abs(counts[-1] - len(logits) // sizes.mean).argmin()
    cuts = [len(places) - 1]
    while cuts[-1]:
        cuts.append(previous[cuts[-1], nearest])
    return places[cuts[::-1]]


def _cuts(logits: np.ndarray, sizes: Sizes) -> np.ndarray:
    if sizes.smallest < sizes.largest and np.isfinite(logits).all():
        return _cuts_at_changes(logits.astype(float), sizes)
    count = round(len(logits) / sizes.mean)
    return np.arange(count + 1) * len(logits) // count


def sections_of(bags: Bags, logits: np.ndarray, sizes: Sizes | None) -> Sections | None:
    """None if no bag is long."""
    if sizes is None:
        return None
    is_long = bags.sizes > _LONG * sizes.largest
    if not is_long.any():
        return None
    rows, offsets = time_order(bags), [bags.offsets]
    for bag in np.flatnonzero(is_long):
        start, stop = bags.offsets[bag : bag + 2]
        offsets.append(start + _cuts(logits[rows[start:stop]], sizes))
    cuts = np.unique(np.concatenate(offsets))
    return Sections(rows, np.diff(cuts), bags.bag_of_instance[cuts[:-1]])


def is_in_order(logits: np.ndarray) -> bool:
    """Whether neighbouring rows are alike, as the windows of a recording are."""
    centred = logits - logits.mean(0, dtype=float)
    products = np.einsum("rc,rc->r", centred[1:], centred[:-1])
    return bool(products.sum() > _ORDERED * np.sqrt(np.square(products).sum()))
