"""The weak learner: one shallow tree that follows the instances' weights."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from mimljax.scorers.histograms import Offered, histogram, node_histograms

# With up to this many parents, it is cheaper to count one child of each and subtract for the
# other than to scatter into all the children.
_MOST_PARENTS_TO_SUBTRACT_FROM = 2
# The least damping, as a fraction of the total weight. Histograms found by subtraction carry
# rounding errors, which would otherwise pass for a side of very little weight.
_LEAST_PRIOR = 1e-6


class Grown(NamedTuple):
    features: Int[Array, " nodes"]
    """Positions among the features that were offered."""
    cuts: Int[Array, " nodes"]
    """An instance goes right if its bin is above this."""
    gains: Float[Array, " nodes"]
    leaves: Float[Array, " leaves"]
    scores: Float[Array, " rows"]


class _Split(NamedTuple):
    feature: Array
    cut: Array
    gain: Array
    sides: Array
    """The sums to the left and to the right, paired as in `histogram`."""


def _value(sums: Array, prior: Array) -> Array:
    # Rounding in a difference can leave sum(|w|) below |sum(w)|.
    return sums.real / (jnp.maximum(sums.imag, jnp.abs(sums.real)) + prior)


def _running_sums(cells: Array, reverse: bool) -> Array:
    def row_by_row(cells: Array) -> Array:
        start = jnp.zeros_like(cells[0])
        return lax.scan(lambda total, row: (total + row,) * 2, start, cells, reverse=reverse)[1]

    # On a CPU, XLA's cumulative sum is ten times slower than the loop.
    at_once = functools.partial(lax.cumsum, reverse=reverse)
    sums: Array = lax.platform_dependent(cells, cpu=row_by_row, default=at_once)
    return sums


def _best_split(cells: Array, allowed: Array, prior: Array) -> _Split:
    def fit_quality(sums: Array) -> Array:
        return sums.real * _value(sums, prior)

    # Summed from both ends, so that a light right side is not a difference of heavy sums.
    left = _running_sums(cells[:-1], False)
    right = _running_sums(cells[1:], True)
    quality = jnp.where(allowed, fit_quality(left) + fit_quality(right), -1)
    # One argmax over all the cuts is ten times slower on a CPU.
    feature = lax.argmax(quality.max(0), 0, jnp.int32)
    cut = lax.argmax(quality[:, feature], 0, jnp.int32)
    sides = jnp.stack([left[cut, feature], right[cut, feature]])
    gain = jnp.maximum(quality[cut, feature] - fit_quality(sides.sum()), 0)
    return _Split(feature, cut, gain, sides)


def _children(offered: Offered, weights: Array, node: Array, parents: Array, sides: Array) -> Array:
    """The next level's histograms. The heavier child's is its parent's less the lighter one's."""
    if len(parents) > _MOST_PARENTS_TO_SUBTRACT_FROM:
        return node_histograms(offered, weights, node, 2 * len(parents))
    children = []
    for number, (parent, (left, right)) in enumerate(zip(parents, sides.imag, strict=True)):
        lighter = 2 * number + (right < left).astype(jnp.int32)
        light = histogram(offered, jnp.where(node == lighter, weights, 0))
        heavy = parent - light
        children += [jnp.where(right < left, heavy, light), jnp.where(right < left, light, heavy)]
    return jnp.stack(children)


def _descend(offered: Offered, node: Array, split: _Split) -> Array:
    """Each row's node in the next level."""
    features = offered.features[split.feature]
    cuts = split.cut.astype(offered.bins.dtype)
    if len(cuts) <= _MOST_PARENTS_TO_SUBTRACT_FROM:
        sides = (offered.bins[feature] > cut for feature, cut in zip(features, cuts, strict=True))
        goes_right = lax.select_n(node, *sides)
    else:
        goes_right = jnp.take_along_axis(offered.bins, features[node][None], 0)[0] > cuts[node]
    return 2 * node + goes_right.astype(jnp.int32)


def grow(
    offered: Offered,
    allowed: Bool[Array, "cuts features"],
    weights: Float[Array, " rows"],
    depth: int,
    damping: ArrayLike,
) -> Grown:
    """Fit sign(w) by least squares, with each instance counting |w|, one level at a time.

    A leaf's value, sum(w) / sum(|w|), lies within +-1 for any bag model, however saturated.
    `allowed` marks the cuts of the offered features that the tree may use.
    `damping` shrinks every leaf, as would that many more instances of average weight and target 0.
    """
    count = jnp.maximum(jnp.count_nonzero(weights), 1).astype(weights.dtype)
    prior = jnp.maximum(damping / count, _LEAST_PRIOR) * jnp.abs(weights).sum() + 1e-30
    node = jnp.zeros(len(weights), jnp.int32)
    cells = histogram(offered, weights)[None]
    splits: list[_Split] = []
    for _ in range(depth):
        if splits:
            cells = _children(offered, weights, node, cells, splits[-1].sides)
        split = jax.vmap(_best_split, (0, None, None))(cells, allowed, prior)
        splits.append(split)
        node = _descend(offered, node, split)
    features, cuts, gains, _ = (jnp.concatenate(parts) for parts in zip(*splits, strict=True))
    leaves = _value(splits[-1].sides.ravel(), prior)
    return Grown(features, cuts, gains, leaves, leaves[node])
