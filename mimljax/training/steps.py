"""One optax step, for training loops of your own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from mimljax.bags import Packed
from mimljax.bags.batching import AnyBatch
from mimljax.likelihood.models import as_bag_model
from mimljax.pytrees import hiding_settings, partition
from mimljax.training.network import Apply, Network, Params
from mimljax.training.objective import Objective
from mimljax.training.solvers.first_order import FirstOrder


class TrainState(NamedTuple):
    params: Params
    opt_state: optax.OptState


class StatefulTrainState(NamedTuple):
    params: Params
    opt_state: optax.OptState
    state: Any
    """The network's own, such as batch statistics."""
    key: Array


class StepInfo(NamedTuple):
    """What a step of `make_train_step` saw, as two scalars."""

    loss: Array
    """Before the step: the mean negative log-likelihood of a bag, plus the penalty."""
    gradient_norm: Array
    """The Euclidean norm of that loss's gradient, over all the trained parameters."""


_TrainState, _StatefulTrainState = map(hiding_settings, (TrainState, StatefulTrainState))


def make_train_step(
    apply: Apply,
    optimizer: optax.GradientTransformation,
    *,
    bag_model: Callable[..., Array] | None = None,
    penalty: float = 0.0,
    approximate_above: int | None = None,
) -> tuple[Callable[..., Any], Callable[[Any, AnyBatch | Packed], tuple[Any, StepInfo]]]:
    """Make the pure functions `init` and `step`, for a loop of your own.

    A step is one update on the loss of `fit`, over a batch from `Bags.batches` or `Bags.packed`.

    Args:
        apply: `apply(params, x)` maps `[rows, features...]` to `[rows, outputs]` logits. For a
            network with state it has the longer form that `fit` describes.
        optimizer: Any optax transformation.
        bag_model: `(logits, labels, mask)` to each bag's log-likelihood, as in `fit`; by default
            `log_likelihood`.
        penalty: Adds `penalty / 2` times the squares of all parameters but vectors and scalars.
        approximate_above: Use belief propagation for just the bags with more labels than this. Give
            `Bags.batches` or `Bags.packed` the same, so that they keep those bags apart.

    Returns:
        `init(params, state=None, *, key=None)`, which gives a tuple with the fields `params` and
        `opt_state`, and for a network with state also `state` and `key`; and `step(that, batch)`,
        which gives the next one and a `StepInfo`. Wrap `step` in `jax.jit`.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> import optax
        >>> import mimljax
        >>> from mimljax.scorers import linear
        >>> instances = [np.array([[-1.0], [1.0]]), np.array([[-1.0], [-1.0]])]
        >>> bags = mimljax.Bags.from_list(instances, [{"wren"}, set()])
        >>> init, step = mimljax.make_train_step(linear.apply, optax.sgd(1.0))
        >>> state, step = init(linear.init(jax.random.key(0), 1, 2, scale=0.0)), jax.jit(step)
        >>> for epoch in range(2):
        ...     for batch in bags.batches(2, seed=epoch):
        ...         state, info = step(state, batch)
        ...         print(f"{info.loss:.2f}")
        0.84
        0.39
    """
    model, solver = as_bag_model(bag_model, approximate_above), FirstOrder(optimizer)

    def init(params: Params, state: Any = None, *, key: Array | None = None) -> Any:
        trained, _, skeleton = partition(params)
        has_settings = any(leaf is not None for leaf in skeleton.leaves)
        if state is None:
            if key is not None:
                raise ValueError("Only a network with state is given keys. Pass state={} too.")
            return (_TrainState if has_settings else TrainState)(params, solver.init(trained))
        kind = _StatefulTrainState if has_settings else StatefulTrainState
        return kind(params, solver.init(trained), state, jax.random.key(0) if key is None else key)

    def step(before: Any, batch: AnyBatch | Packed) -> tuple[Any, StepInfo]:
        trained, frozen, skeleton = partition(before.params)
        has_state = hasattr(before, "key")
        key, next_key = jax.random.split(before.key) if has_state else (None, None)
        network = Network(apply, skeleton, frozen, before.state if has_state else None, key)
        (loss, state), gradient, updates, opt_state = solver.descend(
            Objective(network, model, penalty), batch, trained, before.opt_state
        )
        params = network.whole(optax.apply_updates(trained, updates))
        after = before._replace(params=params, opt_state=opt_state)
        after = after._replace(state=state, key=next_key) if has_state else after
        return after, StepInfo(loss, optax.tree.norm(gradient))

    return init, step
