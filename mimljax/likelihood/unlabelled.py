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
from mimljax.likelihood.contexts import Contexts, Mixture, mean_over_contexts, mixture
from mimljax.likelihood.inputs import as_contexts, as_float, as_mask
from mimljax.likelihood.members import Members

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
        log_z, context_probabilities, _ = _mixture(logits, mask, contexts)
        within = functools.partial(_of_labels, mask=mask, contexts=None)
        mean = mean_over_contexts(within, logits, contexts.sets, context_probabilities)
        return jnp.where(jnp.isfinite(log_z)[:, None], jnp.minimum(mean, 1), jnp.nan)
    logits -= logmath.finite_peak(logits, -1)
    log_miss = logmath.log_fraction(logmath.logsumexp_of_others(logits, -1), logits)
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
    r"""p(class is in the label set | logits), for each known class.

    With :math:`p_i` the softmax of instance :math:`i`'s logits, and without contexts,

    .. math:: p(c \in L) = 1 - \prod_{i=1}^n (1 - p_{ic}).

    With contexts it is the mean of that over them. Each keeps only its own classes and the novel
    one in the softmax, and counts by its probability given the logits.

    Args:
        logits: `[..., n, C+1]`, with the novel class in column 0; `[..., n, C]` with `novel=False`.
        mask: Boolean `[..., n]`, true for real instances. Padded rows may hold anything.
        novel: Whether an instance may belong to no known class.
        contexts: Groups of classes, one of which each bag draws on. See `Contexts`.

    Returns:
        `[..., C]` probabilities. A bag that no context can hold gets NaN.

    Examples:
        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> logits = jnp.zeros((2, 2))  # Two instances, each as likely novel as not.
        >>> print(f"{mimljax.label_probabilities(logits)[0]:.2f}")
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
    r"""p(instance label | logits of the whole bag), without the bag's labels.

    Without contexts this is the softmax, :math:`p_i`. With them, a clear instance lends weight to a
    doubtful one of its class. In the notation of `Contexts`, it is then

    .. math:: p(y_i = c) = \frac{\partial \log Z}{\partial \log p_{ic}}.

    Args:
        logits: `[..., n, C+1]`, with the novel class in column 0; `[..., n, C]` with `novel=False`.
        mask: Boolean `[..., n]`, true for real instances. Padded rows may hold anything.
        novel: Whether an instance may belong to no known class.
        contexts: Groups of classes, one of which each bag draws on. See `Contexts`.

    Returns:
        Probabilities, shaped like `logits`. Padded rows get zeros, and so does a bag that no
        context can hold.

    Examples:
        The same doubtful instance, beside background and then beside a clear one of a rare class:

        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> rare = mimljax.Contexts(jnp.array([[False], [True]]), jnp.array([0.0, -5.0]))
        >>> for other in (-9.0, 9.0):
        ...     logits = jnp.array([[0.0, 0.0], [0.0, other]])
        ...     print(f"{mimljax.instance_probabilities(logits, contexts=rare)[0, 1]:.2f}")
        0.01
        0.50
    """
    return _ask(_of_instances, logits, mask, novel, contexts)
