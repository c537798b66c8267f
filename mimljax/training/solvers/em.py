"""The generalised EM of Pham et al.: the posterior, then one gradient step on the surrogate."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from mimljax.bags import Block, Packed
from mimljax.likelihood.models import BagModel, padded
from mimljax.training.network import Params
from mimljax.training.objective import Objective, weighted_mean, weighted_only
from mimljax.training.solvers.base import Info, State
from mimljax.training.solvers.lbfgs import SUFFICIENT_DECREASE

_SMALLEST_STEP = 1e-12


def _posteriors(model: BagModel, logits: Array, blocks: Sequence[Block]) -> list[Array]:
    return [model.posterior(padded(logits, block), weighted_only(block)) for block in blocks]


def _expected(
    _: BagModel, logits: Array, blocks: Sequence[Block], posteriors: list[Array]
) -> list[Array]:
    """Each bag's expected complete-data log-likelihood."""
    log_prior = jax.nn.log_softmax(logits.astype(posteriors[0].dtype))
    return [
        jnp.where(posterior == 0, 0, posterior * padded(log_prior, block)).sum((1, 2))
        for posterior, block in zip(posteriors, blocks, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class GeneralisedEM:
    """Its state is the last step size, which each line search starts by doubling."""

    def init(self, params: Params) -> Array:
        size: Array = jnp.ones_like(optax.tree.norm(params))
        return size

    def step(self, objective: Objective, data: Packed, state: State) -> tuple[State, Info]:
        if not objective.model.limits.exclusive:
            raise ValueError('solver="em" is for the label-set bag model. Use solver="lbfgs".')
        if objective.model.limits.contexts is not None:
            raise ValueError('solver="em" has no step for contexts. Use solver="lbfgs".')

        def logits(params: Params) -> Array:
            return objective.network(params, data.instances, None)[0]

        posteriors = objective.on_each_device(_posteriors, logits(state.params), data.blocks)

        def surrogate(params: Params) -> Array:
            expected = objective.on_each_device(_expected, logits(params), data.blocks, posteriors)
            return objective.penalty_term(params) - weighted_mean(expected, data.blocks)

        current, gradient = jax.value_and_grad(surrogate)(state.params)
        decrease = SUFFICIENT_DECREASE * optax.tree.vdot(gradient, gradient)

        def moved(size: Array) -> Params:
            return optax.tree.add_scale(state.params, -size, gradient)

        def too_long(size: Array) -> Array:
            enough: Array = surrogate(moved(size)) <= current - size * decrease
            return ~enough & (size > _SMALLEST_STEP)

        size = lax.while_loop(too_long, lambda size: size / 2, 2 * state.solver_state)
        state = state._replace(params=moved(size), solver_state=size)
        return state, Info(objective.loss(state.params, data)[0])
