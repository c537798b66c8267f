"""MIL-Boost: AnyBoost on any bag model, with all the rounds in one compiled loop."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mimljax.bags import Bags, Packed
from mimljax.bags.layout import round_up
from mimljax.bags.screening import usable_weights
from mimljax.likelihood.models import BagModel, as_bag_model
from mimljax.scorers import trees
from mimljax.scorers.tree_growing import grow
from mimljax.training.loop import check_loss
from mimljax.training.objective import weighted_mean, weighted_only

_STEP_SIZES = (0.25, 1.0, 2.0, 4.0, 8.0)
# The main model has more bags than those that hold some out, and so can take more rounds.
_AS_GOOD_AS_THE_BEST = 1.05


class Schedule(NamedTuple):
    """The settings that fix shapes, and so are compiled in."""

    rounds: int
    depth: int
    features: int


class Rates(NamedTuple):
    learning_rate: float
    damping: float
    patience: int


class BoostResult(NamedTuple):
    """What `boost` returns."""

    params: trees.Params
    """The trees of the rounds that were kept, for `scorers.trees.apply`."""
    history: np.ndarray
    """The training loss after each round that was kept."""
    held_out: np.ndarray
    """The held-out error after each round that was run; empty if no bags were held out."""
    gains: np.ndarray
    """For each feature, how much its splits improved the trees' fit to the weights."""


class _Data(NamedTuple):
    packed: Packed
    """Its instances are bins, `[features, rows]`, and its weights have a column for each model to
    train. The first is the result; the others hold bags out."""
    edges: Array
    varies: Array


class _Progress(NamedTuple):
    done: Array
    logits: Array
    forest: trees.Trees
    gains: Array
    history: Array
    held_out: Array


def _round(
    schedule: Schedule, model: BagModel, rates: Rates, packed: Packed, logits: Array
) -> tuple[Array, Any, Array]:
    """One tree for each output: the new logits, the trees, and the new loss."""
    blocks = [weighted_only(block) for block in packed.blocks]

    def log_likelihood(logits: Array) -> Array:
        return weighted_mean(model.log_likelihoods(logits, blocks), blocks)

    before, weights = jax.value_and_grad(log_likelihood)(logits)
    grown = jax.vmap(grow, (None, 1, None, None))(
        packed.instances, weights, schedule.depth, rates.damping
    )
    direction, sizes = grown.scores.T, jnp.array(_STEP_SIZES, logits.dtype)
    reached = lax.map(lambda size: log_likelihood(logits + size * direction), sizes)
    best = jnp.nanargmax(reached)
    size = jnp.where(reached[best] > before, rates.learning_rate * sizes[best], 0)
    logits = logits + size * direction
    grown = grown._replace(leaves=size * grown.leaves, gains=size * grown.gains)
    return logits, grown, -log_likelihood(logits)


@functools.partial(jax.jit, static_argnums=0)
def run_rounds(
    schedule: Schedule, model: BagModel, rates: Rates, data: _Data, bias: Array, key: Array
) -> _Progress:
    bins, all_weights = data.packed.instances, [block.weights.T for block in data.packed.blocks]
    has_folds = len(all_weights[0]) > 1

    def one_round(state: _Progress) -> _Progress:
        luck = jax.random.uniform(jax.random.fold_in(key, state.done), data.varies.shape)
        offered = lax.top_k(jnp.where(data.varies, luck, -1), schedule.features)[1]
        packed = data.packed._replace(instances=bins[offered])

        def train(weights: list[Array], logits: Array) -> tuple[Array, Any, Array]:
            return _round(schedule, model, rates, packed.with_block_weights(weights), logits)

        def test(weights: list[Array], logits: Array) -> Array:
            blocks = [weighted_only(block) for block in packed.with_block_weights(weights).blocks]
            return weighted_mean(model.held_out_errors(logits, blocks), blocks)

        logits, grown, losses = jax.vmap(train)(all_weights, state.logits)
        held_out = [own[:1] - own[1:] for own in all_weights]
        error = jax.vmap(test)(held_out, logits[1:]).mean() if has_folds else jnp.inf
        features = offered[grown.features[0]]
        new = trees.Trees(features, data.edges[features, grown.cuts[0]], grown.leaves[0])
        records = jax.tree.map(
            lambda record, entry: record.at[state.done].set(entry),
            (state.forest, state.gains, state.history, state.held_out),
            (new, grown.gains[0], losses[0], error),
        )
        return _Progress(state.done + 1, logits, *records)

    def unfinished(state: _Progress) -> Array:
        since_best = state.done - 1 - state.held_out.argmin().astype(jnp.int32)
        return (state.done < schedule.rounds) & ((since_best < rates.patience) | (not has_folds))

    forest = trees.init(schedule.rounds, bias, depth=schedule.depth).trees
    logits = jnp.broadcast_to(bias, (len(all_weights[0]), bins.shape[1], len(bias)))
    unknown = jnp.full(schedule.rounds, jnp.inf, jnp.float32)
    start = _Progress(jnp.zeros((), jnp.int32), logits, forest, forest.thresholds, unknown, unknown)
    return lax.while_loop(unfinished, one_round, start)


def binned(
    bags: Bags, model: BagModel, weights: np.ndarray, held_out: Sequence[np.ndarray]
) -> _Data:
    used = bags.instances[weights[bags.bag_of_instance] > 0]
    weightings = np.array([weights, *(np.where(fold, 0, weights) for fold in held_out)])
    packed, edges = model.limits.pack(bags).reweighted(weightings), trees.bin_edges(used)
    parts: Any = edges, used.max(0) > used.min(0)
    return _Data(packed._replace(instances=trees.to_bins(packed.instances, edges)), *parts)


def boost_checked(
    bags: Bags,
    model: BagModel,
    weights: np.ndarray,
    held_out: Sequence[np.ndarray],
    bias: np.ndarray,
    key: Array,
    *,
    n_rounds: int,
    depth: int,
    feature_share: float,
    rates: Rates,
) -> BoostResult:
    """`boost`, for bags that have been screened."""
    data = binned(bags, model, weights, held_out)
    varies = data.varies
    offered = min(round_up(max(int(np.ceil(feature_share * varies.sum())), 8), 8, 4), len(varies))
    start: Any = np.asarray(bias, np.float32)
    schedule = Schedule(n_rounds, depth, offered)
    end = jax.device_get(run_rounds(schedule, model, rates, data, start, key))
    check_loss(float(end.history[0]), 1)
    kept = int(np.flatnonzero(end.held_out <= _AS_GOOD_AS_THE_BEST * end.held_out.min())[-1]) + 1
    forest = trees.Trees(*(part[:kept] for part in end.forest))
    gains = np.bincount(forest.features.ravel(), end.gains[:kept].ravel(), len(varies))
    errors = end.held_out[: end.done if len(held_out) else 0]
    return BoostResult(trees.Params(forest, start), end.history[:kept], errors, gains)


def boost(
    bags: Bags,
    bias: Any,
    *,
    bag_model: Callable[..., Array] | None = None,
    key: Array | None = None,
    weights: Any = None,
    held_out: Sequence[Any] = (),
    n_rounds: int = 200,
    depth: int = 1,
    learning_rate: float = 0.15,
    feature_share: float = 0.1,
    damping: float = 5.0,
    patience: int = 150,
    approximate_above: int | None = None,
    unusable: str = "warn",
) -> BoostResult:
    r"""Boost trees on the gradient of any bag model. `scorers.trees.apply` gives their logits.

    Each round fits a tree for each output to the gradient of the bags' mean log-likelihood
    :math:`\ell` by the logits :math:`h`. With :math:`t` the trees' values and :math:`\eta` the
    learning rate, it then takes the step

    .. math::
        h \leftarrow h + \eta \, s \, t, \qquad
        s = \arg\max_{s \in \{1/4, 1, 2, 4, 8\}} \ell(h + s \, t),

    or none, if no such :math:`s` raises :math:`\ell`.

    Args:
        bags: Labelled bags of feature vectors.
        bias: `[outputs]`: the logits to start from, one for each output that the bag model needs.
        bag_model: `(logits, labels, mask)` to each bag's log-likelihood, as in `fit`; by default
            `log_likelihood`.
        key: Draws the features that each round may use; by default `jax.random.key(0)`.
        weights: `[bags]`, a weight for each bag; by default all 1.
        held_out: Boolean masks, each `[bags]`. Each trains a model beside the main one without
            those bags. The rounds are kept up to the last whose error on them is within 5% of the
            best.
        n_rounds: The most rounds.
        depth: The depth of the trees; 1 gives stumps.
        learning_rate: Shrinks the step that the line search finds.
        feature_share: The share of the features that each round may use; at least 8 of them.
        damping: Adds this many instances of average weight, and no opinion, to every leaf.
        patience: With `held_out`, stop after this many rounds without a lower error.
        approximate_above: Use belief propagation for just the bags with more labels than this.
        unusable: For empty and impossible bags, `"warn"` leaves them out and `"error"` raises.

    Returns:
        A `BoostResult` with the trees, the training loss and held-out error of each round, and
        each feature's gain.

    Examples:
        Only the first bag has a wren, and only it has an instance at 1. So that is the wren.

        >>> import numpy as np
        >>> import mimljax
        >>> from mimljax.scorers import trees
        >>> instances = [np.array([[-1.0], [1.0]]), np.array([[-1.0], [-1.0]])]
        >>> bags = mimljax.Bags.from_list(instances, [{"wren"}, set()])
        >>> result = mimljax.boost(bags, np.zeros(2), n_rounds=20)  # Two outputs: novel, and wren.
        >>> print(trees.apply(result.params, bags[0]).argmax(-1))
        [0 1]

    References:
        Viola, Platt and Zhang (2006), as given in the supplement to Zhu, Wu, Wei, Chang and Tu,
        *Unsupervised object class discovery via saliency-guided multiple class learning*,
        CVPR 2012.
    """
    model = as_bag_model(bag_model, approximate_above)
    bags.check_finite()
    folds = [np.asarray(fold, bool) for fold in held_out]
    for fold in folds:
        bags.check_one_each(fold, "held-out flags")
    return boost_checked(
        bags,
        model,
        usable_weights(bags, model.limits, weights, unusable),
        folds,
        np.atleast_1d(bias),
        jax.random.key(0) if key is None else key,
        n_rounds=n_rounds,
        depth=depth,
        feature_share=feature_share,
        rates=Rates(float(learning_rate), float(damping), int(patience)),
    )
