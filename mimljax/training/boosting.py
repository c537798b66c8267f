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
from mimljax.likelihood.models import Likelihood, as_likelihood
from mimljax.scorers import trees
from mimljax.scorers.histograms import Offered
from mimljax.scorers.tree_growing import Grown, grow
from mimljax.training.bin_index import BinIndex, offer
from mimljax.training.line_search import hill_climb
from mimljax.training.loop import check_loss
from mimljax.training.objective import weighted_mean, weighted_only

_STEP_SIZES = (0.25, 1.0, 2.0, 4.0, 8.0)
# A round may use only every fourth cut of a feature. Given them all, each round would repeat the
# cut that best parts the training bags, and new instances on one side of it would all score alike.
_CUT_STRIDE = 4
# Keep the last round whose held-out error is within this factor of the best. The main model trains
# on more bags than the models that hold some out, and so overfits later.
_AS_GOOD_AS_THE_BEST = 1.05


class Schedule(NamedTuple):
    """The settings that fix shapes, and so are compiled in."""

    rounds: int
    depth: int
    features: int
    tiles: int | None = None
    """The `BinIndex` tiles that a round's features may need; None if every round has the same."""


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
    bin_index: BinIndex
    edges: Array
    varies: Array


class _Progress(NamedTuple):
    done: Array
    logits: Array
    choices: Array
    """Where in `_STEP_SIZES` each model's last search ended."""
    forest: trees.Trees
    gains: Array
    history: Array
    """The loss before each round, and so after the one before it."""
    held_out: Array


def _loops_are_faster() -> bool:
    return jax.default_backend() == "cpu"


def _each(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap`, or on a CPU a loop, in which one model's arrays stay in cache."""
    if _loops_are_faster():
        return lax.map(lambda row: function(*row), arguments)
    return jax.vmap(function)(*arguments)


def _mean(of_bags: Callable[..., list[Array]], packed: Packed, logits: Array) -> Array:
    blocks = [weighted_only(block) for block in packed.blocks]
    return weighted_mean(of_bags(logits, blocks), blocks)


def _round(
    log_likelihood: Callable[[Array], Array],
    grow_tree: Callable[[Array], Grown],
    learning_rate: float,
    logits: Array,
    choice: Array,
) -> tuple[Array, Array, Grown, Array]:
    """One tree for each output: the new logits, the size chosen, the trees, and the old loss."""
    before, weights = jax.value_and_grad(log_likelihood)(logits)
    grown = _each(grow_tree, weights.T)
    direction = grown.scores.T
    sizes = jnp.array(_STEP_SIZES, logits.dtype)
    choice, reached = hill_climb(
        lambda choice: log_likelihood(logits + sizes[choice] * direction), len(sizes), choice
    )
    size = jnp.where(reached > before, learning_rate * sizes[choice], 0)
    grown = grown._replace(leaves=size * grown.leaves, gains=size * grown.gains)
    return logits + size * direction, choice, grown, -before


@functools.partial(jax.jit, static_argnums=0)
def run_rounds(
    schedule: Schedule, model: Likelihood, rates: Rates, data: _Data, bias: Array, key: Array
) -> _Progress:
    bins = data.packed.instances
    all_weights = [block.weights.T for block in data.packed.blocks]
    models = len(all_weights[0])

    def log_likelihood(weights: list[Array], logits: Array) -> Array:
        return _mean(model.log_likelihoods, data.packed.with_block_weights(weights), logits)

    def test(weights: list[Array], logits: Array) -> Array:
        return _mean(model.held_out_errors, data.packed.with_block_weights(weights), logits)

    def draw(number: Array | int) -> Offered:
        luck = jax.random.uniform(jax.random.fold_in(key, number), data.varies.shape)
        drawn = lax.top_k(jnp.where(data.varies, luck, -1), schedule.features)[1]
        return offer(bins, data.bin_index, drawn, schedule.tiles)

    always = draw(0) if schedule.tiles is None else None

    def one_round(state: _Progress) -> _Progress:
        offered = always or draw(state.done)
        cuts = jnp.arange(trees.N_BINS - 1, dtype=jnp.int32)[:, None]
        allowed = (cuts + offered.features[None] + state.done) % _CUT_STRIDE == 0
        grow_tree = functools.partial(
            grow, offered, allowed, depth=schedule.depth, damping=rates.damping
        )

        def train(weights: list[Array], logits: Array, choice: Array) -> Any:
            of_logits = functools.partial(log_likelihood, weights)
            return _round(of_logits, grow_tree, rates.learning_rate, logits, choice)

        logits, choices, grown, losses = _each(train, all_weights, state.logits, state.choices)
        held_out = [in_block[:1] - in_block[1:] for in_block in all_weights]
        error = _each(test, held_out, logits[1:]).mean() if models > 1 else jnp.inf
        features = offered.features[grown.features[0]]
        new = trees.Trees(features, data.edges[features, grown.cuts[0]], grown.leaves[0])
        records = jax.tree.map(
            lambda record, entry: record.at[state.done].set(entry),
            (state.forest, state.gains, state.history, state.held_out),
            (new, grown.gains[0], losses[0], error),
        )
        return _Progress(state.done + 1, logits, choices, *records)

    def unfinished(state: _Progress) -> Array:
        since_best = state.done - 1 - state.held_out.argmin().astype(jnp.int32)
        return (state.done < schedule.rounds) & ((since_best < rates.patience) | (models == 1))

    forest = trees.init(schedule.rounds, bias, depth=schedule.depth).trees
    start = _Progress(
        done=jnp.zeros((), jnp.int32),
        logits=jnp.broadcast_to(bias, (models, bins.shape[1], len(bias))),
        choices=jnp.full(models, len(_STEP_SIZES) - 1, jnp.int32),
        forest=forest,
        gains=forest.thresholds,
        history=jnp.full(schedule.rounds + 1, jnp.inf, jnp.float32),
        held_out=jnp.full(schedule.rounds, jnp.inf, jnp.float32),
    )
    end = lax.while_loop(unfinished, one_round, start)
    last = -log_likelihood([in_block[0] for in_block in all_weights], end.logits[0])
    return end._replace(history=end.history.at[end.done].set(last))


def binned(
    bags: Bags, model: Likelihood, weights: np.ndarray, held_out: Sequence[np.ndarray]
) -> _Data:
    used = bags.instances[weights[bags.bag_of_instance] > 0]
    weightings = np.array([weights, *(np.where(fold, 0, weights) for fold in held_out)])
    packed = model.limits.pack(bags).reweighted(weightings)
    edges = trees.bin_edges(used)
    parts: Any = edges, used.max(0) > used.min(0)
    bins = trees.to_bins(packed.instances, edges)
    return _Data(packed._replace(instances=bins), BinIndex.of(bins, len(bags.instances)), *parts)


def boost_checked(
    bags: Bags,
    model: Likelihood,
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
    tiles = data.bin_index.capacity_for(offered, data.packed.instances.shape[1])
    schedule = Schedule(n_rounds, depth, offered, tiles if offered < varies.sum() else None)
    end = jax.device_get(run_rounds(schedule, model, rates, data, start, key))
    check_loss(float(end.history[1]), 1)
    kept = int(np.flatnonzero(end.held_out <= _AS_GOOD_AS_THE_BEST * end.held_out.min())[-1]) + 1
    forest = trees.Trees(*(part[:kept] for part in end.forest))
    gains = np.bincount(forest.features.ravel(), end.gains[:kept].ravel(), len(varies))
    errors = end.held_out[: end.done if len(held_out) else 0]
    return BoostResult(trees.Params(forest, start), end.history[1 : kept + 1], errors, gains)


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

    or none, if that does not raise :math:`\ell`. The search climbs from the last round's :math:`s`
    and stops at the first peak. A round's trees may use every fourth threshold of a feature, and
    the next round's the ones after those.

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
        feature_share: The fraction of the features that each round may use; at least 8 of them.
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
    model = as_likelihood(bag_model, approximate_above)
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
