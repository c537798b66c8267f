"""What the label-set model says of a bag whose labels are not given."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from mimljax.likelihood import logmath, meshes
from mimljax.likelihood.contexts import Contexts, Members, Mixture, mean_over_contexts, mixture
from mimljax.likelihood.inputs import as_contexts, as_float, as_mask

_Logits = Float[Array, "bags n columns"]
_Question = Callable[[_Logits, Array, Contexts | None], Array]


def _mixture(logits: _Logits, mask: Array, contexts: Contexts) -> Mixture:
    return mixture(logits.reshape(-1, logits.shape[-1]), Members.in_order(mask), contexts)


def _of_instances(logits: _Logits, mask: Array, contexts: Contexts | None) -> Array:
    if contexts is not None:
        return _mixture(logits, mask, contexts).instance_probabilities.reshape(logits.shape)
    return jnp.where(mask[..., None], logmath.softmax(logits, -1), 0)


def _of_labels(logits: _Logits, mask: Array, contexts: Contexts | None) -> Array:
    if contexts is not None:
        log_z, chances, _ = _mixture(logits, mask, contexts)
        within = functools.partial(_of_labels, mask=mask, contexts=None)
        mean = mean_over_contexts(within, logits, contexts.sets, chances)
        return jnp.where(jnp.isfinite(log_z)[:, None], jnp.minimum(mean, 1), jnp.nan)
    logits -= logmath.finite_peak(logits, -1)
    log_miss = logmath.log_share(logmath.logsumexp_of_others(logits, -1), logits)
    undefined = (logits == -jnp.inf).all(-1, keepdims=True)
    log_absent = jnp.where(mask[..., None], jnp.where(undefined, jnp.nan, log_miss), 0).sum(-2)
    return 0 - jnp.expm1(log_absent)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _answer(
    question: _Question, novel: bool, logits: Array, mask: Array, contexts: Contexts | None
) -> Array:
    batch, (n, columns) = logits.shape[:-2], logits.shape[-2:]
    bags = math.prod(batch)
    flat = jnp.where(mask[..., None], logits, 0).reshape(bags, n, columns)
    flat = jnp.pad(flat, ((0, 0), (0, 0), (1 - novel, 0)), constant_values=-jnp.inf)
    result = question(flat, mask.reshape(bags, n), contexts and contexts.flattened())
    result = result[..., 0 if novel and question is _of_instances else 1 :]
    return result.reshape(batch + result.shape[1:])


def _ask(
    question: _Question,
    logits: ArrayLike,
    mask: ArrayLike | None,
    novel: bool,
    contexts: Contexts | None,
) -> Array:
    logits = as_float(logits, "logits", ("n", "C+1" if novel else "C"))
    real = as_mask(mask, logits.shape[:-1], f"logits of shape {logits.shape}")
    contexts = as_contexts(contexts, (*logits.shape[:-2], logits.shape[-1] - novel), logits.dtype)
    kept = logits.ndim - (0 if question is _of_instances else 2)
    answer = functools.partial(_answer, question, bool(novel))
    return meshes.call(answer, kept, logits, real, contexts)


def label_probabilities(
    logits: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    contexts: Contexts | None = None,
) -> Array:
    """p(class is in the label set | logits) for each known class: `[..., C]`.

    The arguments are those of `log_likelihood`. A bag that no context can hold gets NaN.

    >>> print(f"{label_probabilities(jnp.zeros((2, 2)))[0]:.2f}")
    0.75
    """
    return _ask(_of_labels, logits, mask, novel, contexts)


def instance_probabilities(
    logits: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    contexts: Contexts | None = None,
) -> Array:
    """p(instance label | logits of the whole bag), shaped like `logits`.

    The arguments are those of `log_likelihood`. Without contexts this is the softmax. With them, a
    clear instance lends weight to a doubtful one of its class. Padded rows get zeros, and so does
    a bag that no context can hold.

    >>> rare = Contexts(jnp.array([[False], [True]]), jnp.array([0.0, -5.0]))
    >>> for other in (-9.0, 9.0):  # The same doubtful instance, beside background or a clear one.
    ...     logits = jnp.array([[0.0, 0.0], [0.0, other]])
    ...     print(f"{instance_probabilities(logits, contexts=rare)[0, 1]:.2f}")
    0.01
    0.50
    """
    return _ask(_of_instances, logits, mask, novel, contexts)
