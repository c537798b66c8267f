"""Which instances stand out from the background, where most of the novel class is background.

That is so in field sound. Each bag has a background of its own, so what is the same all through a
recording, such as its site's noise, never stands out.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mimljax.audio.spectrogram import is_loud, is_silent
from mimljax.bags import Bags
from mimljax.bags.rows import Rows, as_rows, draw
from mimljax.bags.sound import is_spectrogram
from mimljax.io.chronology import has_times
from mimljax.io.spans import instance_spans
from mimljax.model.columns import Columns
from mimljax.results.places import coordinates

# The least fraction that is novel. A table's instances may be segments that all hold a sound.
_NOVEL_OF_SOUND, _NOVEL_OF_A_TABLE = 0.5, 0.75
# The known classes must be this many times as far from the background as its own instances are.
_CONTRAST_IN_SOUND, _CONTRAST_IN_A_TABLE = 1.2, 1.5
_LEAST_CORRELATION = 0.25
_FEWEST_KNOWN = 5
_FEWEST_IN_A_BAG = 4
_SHORT = 0.75
_SAMPLED = 4096
_AXES = 64
_RIDGE = 0.3

_OfRows = Callable[[np.ndarray], np.ndarray]


class Background(NamedTuple):
    salience: np.ndarray
    """Each instance's distance from its bag's background. Above 1, it stands out."""
    deviations: _OfRows
    """From row numbers to their scaled features, less their bag's background."""


def _is_in_lower_half(values: np.ndarray, bags: Bags) -> np.ndarray:
    """Of its own bag's values."""
    owners = bags.bag_of_instance
    ranks = np.lexsort((values, owners)).argsort() - bags.offsets[owners]
    return np.asarray(2 * ranks < bags.sizes[owners])


def _inverse_spreads(values: np.ndarray) -> np.ndarray:
    spreads = values.std(0, dtype=float)
    return np.divide(1, spreads, np.zeros_like(spreads), where=np.ptp(values, axis=0) > 0)


def _bag_means(rows: Rows, bags: Bags, is_used: np.ndarray) -> np.ndarray:
    owners = bags.bag_of_instance
    weights = is_used / np.maximum(np.bincount(owners, is_used), 1)[owners]
    means = np.zeros((len(bags), rows.shape[1]), np.float32)
    for place, chunk in rows.chunks():
        some, first = owners[place], owners[place.start]
        members = csr_array((weights[place], (some - first, np.arange(len(some)))))
        means[first : some[-1] + 1] += members @ chunk.astype(float)
    return means


def _deviations(rows: Rows, bags: Bags, is_quiet: np.ndarray, sampled: np.ndarray) -> _OfRows:
    centres, owners = _bag_means(rows, bags, is_quiet), bags.bag_of_instance
    factors = _inverse_spreads(rows.take(sampled) - centres[owners[sampled]])
    return lambda some: ((rows.take(some) - centres[owners[some]]) * factors).astype(np.float32)


def _for_all(count: int, function: _OfRows) -> np.ndarray:
    chunks = np.array_split(np.arange(count), count // _SAMPLED + 1)
    return np.concatenate(list(map(function, chunks)))


def _distances(deviations: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Mahalanobis's, with a ridge. Beyond the leading axes, only the ridge is left."""
    shrunk = np.square(deviations @ axes) @ (variances / (variances + _RIDGE))
    return np.sqrt(np.maximum(np.square(deviations).sum(1) - shrunk, 0))


def _follow_in_time(bags: Bags, values: np.ndarray) -> bool:
    """Embeddings of sound may come with no times. Each is then clearly like the one before it."""
    if has_times(bags) or coordinates(bags) is not None:
        return has_times(bags)
    owners = bags.bag_of_instance
    changes = values - (np.bincount(owners, values) / np.maximum(np.bincount(owners), 1))[owners]
    products = changes[1:] * changes[:-1] * (owners[1:] == owners[:-1])
    return bool(products.sum() > _LEAST_CORRELATION * (changes @ changes))


def _lacks_sound(bags: Bags) -> np.ndarray:
    """A short last window, or a dropout, differs from the background by holding less."""
    if bags.sound is None:
        return np.zeros(len(bags.instances), bool)
    starts, ends = instance_spans(bags)
    is_short = ends - starts < _SHORT * bags.sound.frontend.window
    return is_short | (is_spectrogram(bags.sound) and as_rows(bags.instances).apply(is_silent))


def _is_dense_song(bags: Bags, quiet: np.ndarray) -> bool:
    """Whether even these rows are loud, which only the built-in encoder's features show."""
    rows = as_rows(bags.instances)
    return is_spectrogram(bags.sound) and bool(
        is_loud(rows.sample(_SAMPLED, 0, quiet)).mean() > 0.5
    )


def background_of(bags: Bags, novelty: np.ndarray, threshold: float = 0.5) -> Background | None:
    """None unless the bags are recordings, mostly novel, and their known classes stand out."""
    novel, known = np.flatnonzero(novelty > threshold), np.flatnonzero(novelty <= threshold)
    if len(known) < _FEWEST_KNOWN and is_spectrogram(bags.sound):  # Loud sounds then stand in.
        known = np.flatnonzero(as_rows(bags.instances).apply(is_loud))
    least_novel = _NOVEL_OF_A_TABLE if bags.sound is None else _NOVEL_OF_SOUND
    if len(known) < _FEWEST_KNOWN or len(novel) < least_novel * len(novelty):
        return None
    if np.median(bags.sizes) < _FEWEST_IN_A_BAG:
        return None
    rows = as_rows(Columns.learn(bags, impute=True).conform(bags).instances)
    sampled = draw(len(rows), _SAMPLED, 0)
    scales = _inverse_spreads(rows.take(sampled))
    means = [rows.sample(_SAMPLED, 0, among).mean(0, dtype=float) for among in (known, novel)]
    likeness = rows.apply(lambda chunk: chunk @ ((means[0] - means[1]) * scales**2))
    if not _follow_in_time(bags, likeness):
        return None
    # The half of a bag that is least like the known classes is nearly all background.
    is_quiet = _is_in_lower_half(likeness, bags)
    if _is_dense_song(bags, np.flatnonzero(is_quiet)):
        return None
    rough = _deviations(rows, bags, is_quiet, sampled)
    # A new sound may be in that half too, and must not pass for a way in which background varies.
    lengths = _for_all(len(rows), lambda some: np.linalg.norm(rough(some), axis=1))
    is_quiet = _is_in_lower_half(lengths, bags)
    deviations, quiet = _deviations(rows, bags, is_quiet, sampled), np.flatnonzero(is_quiet)
    sample = deviations(draw(quiet, _SAMPLED, 0))
    _, singular, axes = np.linalg.svd(sample, full_matrices=False)
    leading = axes[:_AXES].T, singular[:_AXES] ** 2 / len(sample)
    distances = _for_all(len(rows), lambda some: _distances(deviations(some), *leading))
    usual, of_known = np.median(distances[quiet]), np.median(distances[known])
    contrast = _CONTRAST_IN_A_TABLE if bags.sound is None else _CONTRAST_IN_SOUND
    if not of_known > contrast * usual > 0:
        return None
    distances[_lacks_sound(bags)] = 0
    return Background(distances / ((usual + of_known) / 2), deviations)
