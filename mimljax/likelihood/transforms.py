"""The rules that make the solvers behave as one JAX function under `vmap` and differentiation."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from mimljax.likelihood import log_space, propagation, tiers
from mimljax.likelihood.inputs import Problem
from mimljax.likelihood.slots import Inference, Slots, factor, inference


class Method(NamedTuple):
    """How to solve a batch. It is static: each value compiles its own program."""

    max_labels: int
    approximate: bool = False
    safety_net: bool = True


def _fold_vmap(solve: Callable[[Problem], Inference]) -> Callable[[Problem], Inference]:
    """Make `vmap` add bags to the batch. Its own rule would run every retry for every bag."""
    folded = custom_vmap(solve)

    @folded.def_vmap
    def rule(size: int, mapped: list[Problem], problem: Problem) -> tuple[Inference, Any]:
        stacked = [
            part if is_mapped else jnp.broadcast_to(part, (size, *part.shape))
            for part, is_mapped in zip(problem, mapped[0], strict=True)
        ]
        bags = stacked[0].shape[1]
        results = folded(Problem(*(part.reshape(size * bags, *part.shape[2:]) for part in stacked)))
        unfolded = jax.tree.map(lambda part: part.reshape(size, bags, *part.shape[1:]), results)
        return unfolded, jax.tree.map(lambda _: True, results)

    return folded


def _solve(problem: Problem, method: Method, with_posterior: bool) -> Inference:
    def solve(problem: Problem) -> Inference:
        if method.approximate:
            return propagation.infer(problem, method.max_labels)[0]
        return tiers.infer(problem, method.max_labels, with_posterior, method.safety_net)

    return _fold_vmap(solve)(problem)


def _value_tangent(result: Any, tangent: Problem) -> Array:
    by_logits = (result.gradient * tangent.logits).sum((1, 2))
    return by_logits + result.novel_count * tangent.log_novel_weight


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def infer(problem: Problem, method: Method) -> Inference:
    return _solve(problem, method, with_posterior=True)


@infer.defjvp
def _infer_jvp(
    method: Method, primals: tuple[Problem], tangents: tuple[Problem]
) -> tuple[Inference, Inference]:
    result = infer(primals[0], method)

    def by_plain_autodiff(problem: Problem) -> Inference:
        slots = Slots.of(problem, method.max_labels)
        log_q = factor(problem, slots).log_q
        if method.approximate:
            by_slot: Array | None = propagation.differentiable_beliefs(log_q, slots.used)
        else:
            by_slot = log_space.cover(log_q, slots.used, with_posterior=True).posterior
        return inference(problem, slots, lax.stop_gradient(result.value), by_slot)

    change = jax.jvp(by_plain_autodiff, primals, tangents)[1]
    return result, change._replace(value=_value_tangent(result, tangents[0]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def value(problem: Problem, method: Method) -> Array:
    """`infer(...).value`, which makes only one pass unless it is differentiated."""
    return _solve(problem, method, with_posterior=False).value


@value.defjvp
def _value_jvp(
    method: Method, primals: tuple[Problem], tangents: tuple[Problem]
) -> tuple[Array, Array]:
    result = infer(primals[0], method)
    return result.value, _value_tangent(result, tangents[0])
