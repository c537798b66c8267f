"""Which instances stand out from the background, where most of the novel class is background.

That is so in field sound, and in slides. Each bag has a background of its own, so what is the same
all through a bag, such as its site's noise, never stands out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mimljax.bags import Bags
from mimljax.bags.rows import Rows, as_rows
from mimljax.model.columns import Columns

# With fewer novel instances than this, they may well all be things, as the segments of songs are.
_MOSTLY_NOVEL = 0.75
# The known classes must be this many times as far from the background as its own instances are.
_LEAST_CONTRAST = 1.5
_FEWEST_KNOWN = 5
_FEWEST_IN_A_BAG = 4
_SAMPLED = 4096
_AXES = 64
_RIDGE = 0.3


class Background(NamedTuple):
    salience: np.ndarray
    """Each instance's distance from its bag's background. Above 1, it stands out."""
    deviations: Callable[[np.ndarray], np.ndarray]
    """From row numbers to their scaled features, less their bag's background."""


def _is_in_lower_half(values: np.ndarray, bags: Bags) -> np.ndarray:
    """Of its own bag's values."""
    owners = bags.bag_of_instance
    ranks = np.lexsort((values, owners)).argsort() - bags.offsets[owners]
    return np.asarray(2 * ranks < bags.sizes[owners])


def _bag_means(rows: Rows, bags: Bags, is_used: np.ndarray) -> np.ndarray:
    owners = bags.bag_of_instance
    weights = is_used / np.maximum(np.bincount(owners, is_used), 1)[owners]
    means = np.zeros((len(bags), rows.shape[1]), np.float32)
    for place, chunk in rows.chunks():
        some, first = owners[place], owners[place.start]
        members = csr_array((weights[place], (some - first, np.arange(len(some)))))
        means[first : some[-1] + 1] += members @ chunk.astype(float)
    return means


def _distances(deviations: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Mahalanobis's, with a ridge. Beyond the leading axes, only the ridge is left."""
    shrunk = np.square(deviations @ axes) @ (variances / (variances + _RIDGE))
    return np.sqrt(np.maximum(np.square(deviations).sum(1) - shrunk, 0))


def background_of(bags: Bags, novelty: np.ndarray, threshold: float = 0.5) -> Background | None:
    """None unless most instances are novel, and the known classes stand out from those."""
    novel, known = np.flatnonzero(novelty > threshold), np.flatnonzero(novelty <= threshold)
    if len(known) < _FEWEST_KNOWN or len(novel) < _MOSTLY_NOVEL * len(novelty):
        return None
    if np.median(bags.sizes) < _FEWEST_IN_A_BAG:
        return None
    rows = as_rows(Columns.learn(bags, impute=True).conform(bags).instances)
    owners = bags.bag_of_instance
    spread = rows.sample(_SAMPLED, 0).std(0, dtype=float)
    factors = np.divide(1, spread, np.zeros_like(spread), where=spread > 0)
    means = [rows.sample(_SAMPLED, 0, among).mean(0, dtype=float) for among in (known, novel)]
    # The half that is least like the known classes is surely background.
    likeness = rows.apply(lambda chunk: chunk @ ((means[0] - means[1]) * factors**2))
    is_quiet = _is_in_lower_half(likeness, bags)
    centres = _bag_means(rows, bags, is_quiet)

    def deviations(numbers: np.ndarray) -> np.ndarray:
        return ((rows.take(numbers) - centres[owners[numbers]]) * factors).astype(np.float32)

    quiet = novel[is_quiet[novel]]
    sample = deviations(quiet[:: max(len(quiet) // _SAMPLED, 1)])
    _, singular, axes = np.linalg.svd(sample, full_matrices=False)
    leading = axes[:_AXES].T, singular[:_AXES] ** 2 / len(sample)
    chunks = np.array_split(np.arange(len(rows)), len(rows) // _SAMPLED + 1)
    distances = np.concatenate([_distances(deviations(chunk), *leading) for chunk in chunks])
    usual, of_known = np.median(distances[quiet]), np.median(distances[known])
    if not of_known > _LEAST_CONTRAST * usual:
        return None
    return Background(distances / ((usual + of_known) / 2), deviations)
