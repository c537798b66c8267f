"""One optax step, for training loops of your own."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import optax
from jax import Array

from mimljax.bags import Batch, Packed
from mimljax.likelihood.bag_models import as_bag_model
from mimljax.training.objective import Apply, Objective, Params, on_trainable, split_trainable


class TrainState(NamedTuple):
    params: Params
    opt_state: optax.OptState


class StepInfo(NamedTuple):
    loss: Array
    """Before the step: the mean negative log-likelihood of a bag, plus the penalty."""
    gradient_norm: Array


def descend(
    loss: Callable[[Params], Array], optimizer: optax.GradientTransformation, state: TrainState
) -> tuple[TrainState, StepInfo]:
    value, gradient = jax.value_and_grad(loss)(state.params)
    # Line searches need the loss itself, and other optimizers ignore it.
    updates, opt_state = optax.with_extra_args_support(optimizer).update(
        gradient, state.opt_state, state.params, value=value, grad=gradient, value_fn=loss
    )
    params = optax.apply_updates(state.params, updates)
    return TrainState(params, opt_state), StepInfo(value, optax.tree.norm(gradient))


def make_train_step(
    apply: Apply,
    optimizer: optax.GradientTransformation,
    *,
    bag_model: Callable[..., Array] | None = None,
    penalty: float = 0.0,
    approximate_above: int | None = None,
) -> tuple[
    Callable[[Params], TrainState],
    Callable[[TrainState, Batch | Packed], tuple[TrainState, StepInfo]],
]:
    """Make the pure functions `state = init(params)` and `state, info = step(state, batch)`.

    The arguments are those of `fit`. A batch comes from `Bags.batches` or `Bags.packed`; give
    those the same `approximate_above`, so that they keep the approximated bags apart.
    Wrap `step` in `jax.jit`.
    """
    objective = Objective(apply, as_bag_model(bag_model, approximate_above), penalty)

    def init(params: Params) -> TrainState:
        return TrainState(params, optimizer.init(split_trainable(params)[0]))

    def step(state: TrainState, batch: Batch | Packed) -> tuple[TrainState, StepInfo]:
        arrays, rebuild = split_trainable(state.params)
        loss = on_trainable(objective, rebuild).loss
        state, info = descend(lambda p: loss(p, batch), optimizer, state._replace(params=arrays))
        return state if rebuild is None else state._replace(params=rebuild(state.params)), info

    return init, step
