"""The rules that make the solvers behave as one JAX function under `vmap` and differentiation."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from mimljax.likelihood import propagation
from mimljax.likelihood.exact import dispatch, scaled_recursion
from mimljax.likelihood.slots import Inference, Narrowed, Problem

AnyProblem = Problem | Narrowed


class Method(NamedTuple):
    """How to solve a batch. It is static: each value compiles its own program."""

    max_labels: int
    approximate: bool = False


def _fold_vmap(solve: Callable[[AnyProblem], Inference]) -> Callable[[AnyProblem], Inference]:
    """Make `vmap` add bags to the batch. Its default rule would run every retry for every bag."""
    folded = custom_vmap(solve)

    @folded.def_vmap
    def rule(size: int, mapped: list[AnyProblem], problem: AnyProblem) -> tuple[Inference, Any]:
        bags = problem.mask.shape[-1]

        def join(part: Array, is_mapped: Any) -> Array:
            copies = jnp.moveaxis(part if is_mapped else jax.lax.broadcast(part, (size,)), 0, -2)
            return copies.reshape(*copies.shape[:-2], size * bags)

        def split(part: Array) -> Array:
            return jnp.moveaxis(part.reshape(*part.shape[:-1], size, bags), -2, 0)

        results = folded(jax.tree.map(join, problem, mapped[0]))
        return jax.tree.map(split, results), jax.tree.map(lambda _: True, results)

    return folded


# Compiled here, below the rules, so that a gradient does not also trace the value's own solver.
@functools.partial(jax.jit, static_argnums=(1, 2))
def _solve(problem: AnyProblem, method: Method, with_posterior: bool) -> Inference:
    def solve(problem: AnyProblem) -> Inference:
        slots = problem.slots(method.max_labels)
        if method.approximate:
            cover = propagation.cover(slots.log_q, slots.used)[0]
        else:
            cover = dispatch.cover(slots, with_posterior)
        value = slots.log_likelihood(cover.log_cover)
        if cover.posterior is None:
            return Inference(value)
        return problem.inference(value, cover.posterior)

    return _fold_vmap(solve)(problem)


def converged(problem: AnyProblem, method: Method) -> Array:
    """Whether belief propagation reaches a fixed point."""
    slots = jax.lax.stop_gradient(problem).slots(method.max_labels)
    settled = propagation.cover(slots.log_q, slots.used)[1]
    return (settled & ~jnp.isnan(slots.log_inside)) | (slots.log_inside == -jnp.inf)


def _value_tangent(result: Any, problem: AnyProblem, tangent: AnyProblem) -> Array:
    by_logits = (result.gradient * tangent.logits).sum((0, 1))
    novel_count = result.posterior[0].sum(0) * int(problem.novel)
    return by_logits + novel_count * tangent.log_novel_weight


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def infer(problem: AnyProblem, method: Method) -> Inference:
    return _solve(problem, method, True)


@infer.defjvp
def _infer_jvp(
    method: Method, primals: tuple[AnyProblem], tangents: tuple[AnyProblem]
) -> tuple[Inference, Inference]:
    result = infer(primals[0], method)

    def by_plain_autodiff(problem: AnyProblem) -> Inference:
        slots = problem.slots(method.max_labels)
        if method.approximate:
            by_slot: Any = propagation.differentiable_beliefs(slots.log_q, slots.used)
        else:
            by_slot = scaled_recursion.cover(slots.log_q, slots.used, True).posterior
        return problem.inference(jax.lax.stop_gradient(result.value), by_slot)

    change = jax.jvp(by_plain_autodiff, primals, tangents)[1]
    return result, change._replace(value=_value_tangent(result, primals[0], tangents[0]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def value(problem: AnyProblem, method: Method) -> Array:
    """`infer(...).value`, which makes no backward pass unless it is differentiated."""
    return _solve(problem, method, False).value


@value.defjvp
def _value_jvp(
    method: Method, primals: tuple[AnyProblem], tangents: tuple[AnyProblem]
) -> tuple[Array, Array]:
    result = infer(primals[0], method)
    return result.value, _value_tangent(result, primals[0], tangents[0])
