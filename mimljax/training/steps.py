"""One optax step, for training loops of your own."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from mimljax.bags import Packed
from mimljax.bags.batching import Batch
from mimljax.likelihood.models import as_likelihood
from mimljax.pytrees import Skeleton, partition
from mimljax.training.network import Apply, Network, Params
from mimljax.training.objective import Objective
from mimljax.training.solvers.first_order import FirstOrder


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TrainState:
    """The parameters are kept in three parts, so that `jit` never sees a model's functions."""

    trained: Params
    frozen: Params
    skeleton: Skeleton
    opt_state: optax.OptState
    state: Any
    """The network's own, such as batch statistics; or None."""
    key: Array | None

    @property
    def params(self) -> Params:
        return self.skeleton.fill(self.trained, self.frozen)

    def replace(self, **changes: Any) -> "TrainState":
        """With new `params`, `opt_state`, `state` or `key`."""
        if "params" in changes:
            changes["trained"], changes["frozen"], changes["skeleton"] = partition(
                changes.pop("params")
            )
        return dataclasses.replace(self, **changes)

    def __iter__(self) -> Iterator[Any]:
        with_state = () if self.state is None else (self.state, self.key)
        return iter((self.params, self.opt_state, *with_state))


class StepInfo(NamedTuple):
    """What a step of `make_train_step` saw, as two scalars."""

    loss: Array
    """Before the step: the mean negative log-likelihood of a bag, plus the penalty."""
    gradient_norm: Array
    """The Euclidean norm of that loss's gradient, over all the trained parameters."""


def make_train_step(
    apply: Apply,
    optimizer: optax.GradientTransformation,
    *,
    bag_model: Callable[..., Array] | None = None,
    penalty: float = 0.0,
    approximate_above: int | None = None,
) -> tuple[Callable[..., Any], Callable[[Any, Batch | Packed], tuple[Any, StepInfo]]]:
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
        `init(params, state=None, *, key=None)`, which gives a pytree that has, and unpacks as,
        `params` and `opt_state`, and for a network with state also `state` and `key`; and
        `step(that, batch)`, which gives the next one and a `StepInfo`. Wrap `step` in `jax.jit`.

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
    model, solver = as_likelihood(bag_model, approximate_above), FirstOrder(optimizer)

    def init(params: Params, state: Any = None, *, key: Array | None = None) -> TrainState:
        if state is None and key is not None:
            raise ValueError("Only a network with state is given keys. Pass state={} too.")
        if state is not None and key is None:
            key = jax.random.key(0)
        trained, frozen, skeleton = partition(params)
        return TrainState(trained, frozen, skeleton, solver.init(trained), state, key)

    def step(before: TrainState, batch: Batch | Packed) -> tuple[TrainState, StepInfo]:
        key, next_key = (None, None) if before.key is None else jax.random.split(before.key)
        network = Network(apply, before.skeleton, before.frozen, before.state, key)
        (loss, state), gradient, updates, opt_state = solver.descend(
            Objective(network, model, penalty), batch, before.trained, before.opt_state
        )
        trained = optax.apply_updates(before.trained, updates)
        after = TrainState(trained, before.frozen, before.skeleton, opt_state, state, next_key)
        return after, StepInfo(loss, optax.tree.norm(gradient))

    return init, step
