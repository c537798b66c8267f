"""The label-set bag model of Pham et al. (2015).

Each instance draws one label from the softmax of its logits. The bag's label set is the union
of those labels, without the novel class.
"""

import functools
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from mimljax.likelihood import logmath, meshes, propagation, rules
from mimljax.likelihood.decoding import best, sample
from mimljax.likelihood.inputs import (
    as_float,
    as_mask,
    check_novel_weight,
    checked_inputs,
    label_bound,
)
from mimljax.likelihood.rules import Method
from mimljax.likelihood.slots import Problem, as_problem

_Query = Callable[..., Array]
"""From a problem and a method, and a key if it draws. The bags lie along the answer's last axis."""


def _posterior(problem: Problem, method: Method) -> Array:
    return cast(Array, rules.infer(problem, method).posterior)


def _converged(problem: Problem, method: Method) -> Array:
    slots = lax.stop_gradient(problem).slots(method.max_labels)
    converged = propagation.cover(slots.log_q, slots.used)[1]
    return (converged & ~jnp.isnan(slots.log_inside)) | (slots.log_inside == -jnp.inf)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _answer(query: _Query, method: Method, inputs: tuple[Array, ...], *key: Array) -> Array:
    logits, labels, *_ = inputs
    result = query(as_problem(*inputs), method, *key).T
    if result.ndim > 1:
        result = result[:, : logits.shape[-2]]
    return result.reshape(labels.shape[:-1] + result.shape[1:])


def check_method(method: str) -> None:
    if method not in ("exact", "bp"):
        raise ValueError(f'method must be "exact" or "bp", not {method!r}.')


def _ask(
    query: _Query,
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None,
    novel: bool,
    novel_weight: ArrayLike,
    max_labels: int | None,
    method: str,
    *key: Array,
) -> Array:
    check_method(method)
    check_novel_weight(novel_weight)
    if method == "bp" and query in (best, sample):
        raise ValueError(
            'method="bp" gives no joint assignments. Use posterior(..., method="bp") for each '
            "instance's probabilities."
        )
    logits, labels, mask = checked_inputs(logits, labels, mask, novel)
    bound = label_bound(labels, logits.shape[-2], max_labels, exact=method == "exact")
    kept = logits.ndim - (0 if query is _posterior else 1 if query in (best, sample) else 2)
    answer = functools.partial(_answer, query, Method(bound, method == "bp"))
    inputs = logits, labels, mask, jnp.asarray(novel_weight, logits.dtype)
    return meshes.call(answer, kept, inputs, *key)


def log_likelihood(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    method: str = "exact",
) -> Array:
    """log p(label set | logits), summed exactly over the hidden instance labels.

    Args:
        logits: `[..., n, C+1]`, unnormalised, with the novel class in column 0; `[..., n, C]`
            with `novel=False`.
        labels: Boolean `[..., C]`: the bag's label set.
        mask: Boolean `[..., n]`, true for real instances. Padded rows may hold anything.
        novel: Whether an instance may belong to no known class.
        novel_weight: Multiplies p(novel) after the softmax. At any value but 1 the result is a
            training objective, not a probability.
        max_labels: A static bound on the size of label sets. Every bag costs 2^max_labels.
            It is read from `labels` unless they are traced.
        method: `"exact"`, for up to 20 labels; or `"bp"` for belief propagation, which is
            approximate and costs only max_labels for each instance. See `bp_converged`.

    Returns:
        `[...]`: -inf for an impossible bag, and NaN for one with more than `max_labels` labels.

    >>> logits = jnp.zeros((2, 2))  # Two instances, each as likely novel as not.
    >>> print(f"{jnp.exp(log_likelihood(logits, jnp.array([True]))):.2f}")
    0.75
    """
    return _ask(rules.value, logits, labels, mask, novel, novel_weight, max_labels, method)


def posterior(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    method: str = "exact",
) -> Array:
    """p(instance label | label set, logits), shaped like `logits`.

    Takes the arguments of `log_likelihood`. Padded rows and impossible bags get zeros.

    >>> print(f"{posterior(jnp.zeros((2, 2)), jnp.array([True]))[0, 1]:.3f}")
    0.667
    """
    return _ask(_posterior, logits, labels, mask, novel, novel_weight, max_labels, method)


def bp_converged(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
) -> Array:
    """For each bag, whether `method="bp"` reaches a fixed point on these arguments: `[...]`."""
    return _ask(_converged, logits, labels, mask, novel, novel_weight, max_labels, "bp")


def most_likely_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    method: str = "exact",
) -> Array:
    """The best joint assignment whose union is the label set: `[..., n]` columns of `logits`.

    Takes the arguments of `log_likelihood`. Padded rows get -1, and the instances of a bag
    whose likelihood is not finite get -2.
    """
    return _ask(best, logits, labels, mask, novel, novel_weight, max_labels, method)


def sample_labels(
    key: Array,
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    method: str = "exact",
) -> Array:
    """One exact draw from the joint posterior, in the form of `most_likely_labels`."""
    if key is None:
        raise TypeError("sample_labels needs a random key, such as jax.random.key(0).")
    return _ask(sample, logits, labels, mask, novel, novel_weight, max_labels, method, key)


@functools.partial(jax.jit, static_argnums=0)
def _label_probabilities(novel: bool, logits: Array, mask: Array) -> Array:
    logits = jnp.where(mask[..., None], logits, 0)
    logits -= logmath.finite_peak(logits, -1)
    log_miss = logmath.log_share(logmath.logsumexp_of_others(logits, -1), logits)
    undefined = (logits == -jnp.inf).all(-1, keepdims=True)
    log_absent = jnp.where(mask[..., None], jnp.where(undefined, jnp.nan, log_miss), 0).sum(-2)
    return 0 - jnp.expm1(log_absent[..., int(novel) :])


def label_probabilities(
    logits: ArrayLike, mask: ArrayLike | None = None, *, novel: bool = True
) -> Array:
    """p(class is in the label set | logits) for each known class: `[..., C]`.

    >>> print(f"{label_probabilities(jnp.zeros((2, 2)))[0]:.2f}")
    0.75
    """
    logits = as_float(logits, "logits", ("n", "C+1" if novel else "C"))
    real = as_mask(mask, logits.shape[:-1], f"logits of shape {logits.shape}")
    return meshes.call(
        functools.partial(_label_probabilities, novel), logits.ndim - 2, logits, real
    )
