"""The generalised EM of Pham et al.: the posterior, then one gradient step on the surrogate."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mimljax.bags import Packed
from mimljax.likelihood.bag_models import LabelSet
from mimljax.training.lbfgs import SUFFICIENT_DECREASE
from mimljax.training.loop import Move, State
from mimljax.training.objective import Objective, Params, counted, padded_logits, weighted_mean

_SMALLEST_STEP = 1e-12


@dataclasses.dataclass(frozen=True)
class GeneralisedEM:
    """Its memory is the last step size, which each line search starts by doubling."""

    def init(self, params: Params) -> Array:
        size: Array = jnp.ones_like(optax.tree.norm(params))
        return size

    def step(self, objective: Objective, data: Packed, state: State) -> Move:
        model = objective.model
        if not isinstance(model, LabelSet):
            raise ValueError('solver="em" is for the label-set bag model. Use solver="lbfgs".')
        logits = objective.apply(state.params, data.instances)
        posteriors = [
            model.posterior(padded_logits(logits, block), *counted(block)) for block in data.blocks
        ]

        def surrogate(params: Params) -> Array:
            log_prior = jax.nn.log_softmax(objective.apply(params, data.instances))
            expected = [
                jnp.where(posterior == 0, 0, posterior * padded_logits(log_prior, block)).sum(
                    (1, 2)
                )
                for posterior, block in zip(posteriors, data.blocks, strict=True)
            ]
            return objective.penalty_term(params) - weighted_mean(
                expected, data.blocks, objective.axis
            )

        current, gradient = jax.value_and_grad(surrogate)(state.params)
        decrease = SUFFICIENT_DECREASE * optax.tree.vdot(gradient, gradient)

        def moved(size: Array) -> Params:
            return optax.tree.add_scale(state.params, -size, gradient)

        def too_long(size: Array) -> Array:
            enough: Array = surrogate(moved(size)) <= current - size * decrease
            return ~enough & (size > _SMALLEST_STEP)

        size = lax.while_loop(too_long, lambda size: size / 2, 2 * state.memory)
        return Move(moved(size), objective.loss(moved(size), data), size)
