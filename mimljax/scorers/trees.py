"""A sum of shallow trees for each output, as boosting builds them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

N_BINS = 64
"""How many bins `bin_edges` cuts each feature into."""
# Of the edges in each tail, how many are spaced by rank and how many by value.
_BY_RANK = 5
_BY_VALUE = 10
# The tails' edges stop this many instances from the end, so that no lone outlier stretches them.
_OUTERMOST = 4
_ROWS_AT_ONCE = 4096
_FEATURES_AT_ONCE = 32


class Trees(NamedTuple):
    """Complete binary trees. Node i has the children 2i + 1 and, above its threshold, 2i + 2.

    Attributes:
        features: Integer `[..., 2^depth - 1]`: the feature that each node tests.
        thresholds: `[..., 2^depth - 1]`: the value that it is compared with.
        leaves: `[..., 2^depth]`: what each leaf adds to the logit, from left to right.

    Examples:
        >>> from mimljax.scorers import trees
        >>> forest = trees.init(5, [0.0, 0.0], depth=2).trees
        >>> forest.thresholds.shape, forest.leaves.shape
        ((5, 2, 3), (5, 2, 4))
    """

    features: Int[Array, "*trees nodes"]
    thresholds: Float[Array, "*trees nodes"]
    leaves: Float[Array, "*trees leaves"]


class Params(NamedTuple):
    """The parameters of a sum of trees, as `boost` trains them.

    Attributes:
        trees: `Trees`, each of whose fields starts with the axes `[rounds, outputs]`.
        bias: `[outputs]`: the logits before the first round.

    Examples:
        >>> from mimljax.scorers import trees
        >>> params = trees.init(5, [0.0, -1.0])
        >>> print(params.trees.leaves.shape, params.bias)
        (5, 2, 2) [ 0. -1.]
    """

    trees: Trees
    bias: Array


def init(n_rounds: int, bias: ArrayLike, *, depth: int = 1) -> Params:
    """Trees that add nothing to the bias yet.

    Args:
        n_rounds: How many trees each output has.
        bias: `[n_outputs]` logits.
        depth: The depth of the trees; 1 gives stumps.

    Returns:
        `Params` whose leaves, `[n_rounds, n_outputs, 2^depth]`, are all 0.

    Examples:
        >>> from mimljax.scorers import trees
        >>> print(trees.apply(trees.init(5, [0.0, -1.0]), [[7.0]]))
        [[ 0. -1.]]
    """
    bias = jnp.asarray(bias, jnp.float32)
    nodes = (n_rounds, len(bias), 2**depth - 1)
    leaves = jnp.zeros((*nodes[:2], 2**depth), jnp.float32)
    return Params(Trees(jnp.zeros(nodes, jnp.int32), jnp.zeros(nodes, jnp.float32), leaves), bias)


def _tree_scores(tree: Trees, rows: Array) -> Array:
    node = jnp.zeros(len(rows), jnp.int32)
    for _ in range(len(tree.features).bit_length()):
        value = jnp.take_along_axis(rows, tree.features[node][:, None], 1)[:, 0]
        node = 2 * node + 1 + (value > tree.thresholds[node]).astype(jnp.int32)
    return tree.leaves[node - len(tree.features)]


def apply(params: Params, x: ArrayLike) -> Array:
    r"""The logits of instances.

    With :math:`t_{rc}(x)` the leaf that :math:`x` reaches in round :math:`r`'s tree for output
    :math:`c`, and :math:`b` the bias,

    .. math:: h_c(x) = b_c + \sum_r t_{rc}(x).

    Args:
        params: From `init`, or from `boost`.
        x: `[..., n_features]` instances.

    Returns:
        `[..., n_outputs]` logits, in float32.

    Examples:
        >>> import jax.numpy as jnp
        >>> from mimljax.scorers import trees
        >>> feature, threshold = jnp.array([[[0]]]), jnp.array([[[0.5]]])
        >>> stump = trees.Trees(feature, threshold, leaves=jnp.array([[[-1.0, 1.0]]]))
        >>> print(trees.apply(trees.Params(stump, jnp.zeros(1)), jnp.array([[0.2], [0.9]]))[:, 0])
        [-1.  1.]
    """
    x = jnp.asarray(x, jnp.float32)
    rows = x.reshape(-1, x.shape[-1])

    def add_round(logits: Array, trees: Trees) -> tuple[Array, None]:
        return logits + jax.vmap(_tree_scores, (0, None), 1)(trees, rows), None

    start = jnp.broadcast_to(params.bias, (len(rows), len(params.bias)))
    return lax.scan(add_round, start, params.trees)[0].reshape(*x.shape[:-1], len(params.bias))


def _columns(instances: np.ndarray) -> np.ndarray:
    """A copy with a row for each feature, made in blocks that stay in cache."""
    columns = np.empty(instances.shape[::-1], np.float32)
    for start in range(0, len(instances), _ROWS_AT_ONCE):
        columns[:, start : start + _ROWS_AT_ONCE] = instances[start : start + _ROWS_AT_ONCE].T
    return columns


def bin_edges(instances: np.ndarray) -> np.ndarray:
    """Thresholds for each feature: at even quantiles, and closer together in the tails.

    The instances that make a bag positive may be one in thousands, and need bins of their own.
    Some of a tail's thresholds are at ever rarer quantiles. The others are evenly spaced in value,
    since no quantile falls in the gap between such instances and the rest.

    Args:
        instances: A NumPy array, `[instances, features]`.

    Returns:
        `[features, N_BINS - 1]` thresholds in float32. Each row is sorted, and may have repeats.

    Examples:
        >>> import numpy as np
        >>> from mimljax.scorers import trees
        >>> edges = trees.bin_edges(np.arange(1000.0)[:, None])
        >>> print(edges.shape, edges[0, 0], edges[0, 31])
        (1, 63) 3.5 499.5
    """
    count = len(instances)
    even = N_BINS - 1 - 2 * (_BY_RANK + _BY_VALUE)
    step = count / (even + 1)
    tail = np.geomspace(min(_OUTERMOST, step / 2), step, _BY_RANK, endpoint=False)
    ranks = np.concatenate([tail, step * np.arange(1, even + 1), count - tail])
    positions = np.clip(np.rint(ranks).astype(int) - 1, 0, count - 1)
    outer = int(tail[0])
    inner = int(step)
    fractions = np.linspace(0, 1, _BY_VALUE + 2)[1:-1]
    edges = np.empty((instances.shape[1], N_BINS - 1), np.float32)
    for start in range(0, len(edges), _FEATURES_AT_ONCE):
        features = slice(start, start + _FEATURES_AT_ONCE)
        ordered = _columns(instances[:, features])
        ordered.sort()
        below = ordered[:, positions]
        after = [
            column.searchsorted(values, "right")
            for column, values in zip(ordered, below, strict=True)
        ]
        above = np.take_along_axis(ordered, np.minimum(after, count - 1), 1)
        middle = below / 2 + above / 2
        by_value = [
            (1 - fractions) * ordered[:, [first]] + fractions * ordered[:, [last]]
            for first, last in ((outer, inner), (-1 - inner, -1 - outer))
        ]
        edges[features] = np.sort(np.hstack([np.where(middle < above, middle, below), *by_value]))
    return edges


def to_bins(instances: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of its feature's edges each value is above.

    Args:
        instances: A NumPy array, `[instances, features]`.
        edges: `[features, N_BINS - 1]` sorted thresholds, as `bin_edges` gives.

    Returns:
        `[features, instances]` bin numbers, in uint8.

    Examples:
        >>> import numpy as np
        >>> from mimljax.scorers import trees
        >>> edges = trees.bin_edges(np.arange(1000.0)[:, None])
        >>> print(trees.to_bins(np.array([[0.0], [500.0], [999.0]]), edges))
        [[ 0 32 63]]
    """
    bins = np.zeros(instances.shape[::-1], np.uint8)
    for start in range(0, len(instances), _ROWS_AT_ONCE):
        columns = _columns(instances[start : start + _ROWS_AT_ONCE])
        past_first = columns > edges[:, :1]
        for feature in np.flatnonzero(past_first.any(1)):
            (rows,) = past_first[feature].nonzero()
            # Comparing with every edge is vectorised, and so beats a binary search.
            above = columns[feature][rows] > edges[feature, :, None]
            bins[feature, start:][rows] = above.view(np.uint8).sum(0, np.uint8)
    return bins
