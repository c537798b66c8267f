"""The label-set bag model of Pham et al. (2015).

Each instance draws one label from the softmax of its logits. The bag's label set is the union
of those labels, without the novel class.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags.screening import refuse_large_label_set
from mimljax.likelihood import decoding, imperfect, inputs, meshes, rules
from mimljax.likelihood.contexts import Contexts
from mimljax.likelihood.imperfect import Evidence, Imperfect
from mimljax.likelihood.rules import Method
from mimljax.likelihood.slots import Problem, as_problem


class _Query(NamedTuple):
    """The two solvers of one question. Each takes a batch, a method, and a key if it draws.

    Their answers have the bags on the last axis.
    """

    plain: Callable[..., Array]
    imperfect: Callable[..., Array]
    axes: int
    """How many of the logits' last two axes the answer has."""


def _posterior(problem: Problem, method: Method) -> Array:
    return cast(Array, rules.infer(problem, method).posterior)


_VALUE = _Query(rules.value, imperfect.value, 0)
_CONVERGED = _Query(rules.converged, imperfect.converged, 0)
_BEST = _Query(decoding.best, imperfect.best, 1)
_SAMPLE = _Query(decoding.sample, imperfect.sample, 1)
_POSTERIOR = _Query(_posterior, imperfect.posterior, 2)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _answer(
    query: _Query, method: Method, arrays: tuple[Array, ...], evidence: Evidence, *key: Array
) -> Array:
    logits, labels, *_ = arrays
    problem = as_problem(*arrays)
    if evidence.is_plain:
        result = query.plain(problem, method, *key).T
    else:
        result = query.imperfect(Imperfect.of(problem, evidence), method, *key).T
        if not problem.novel and query.axes:  # Drop the novel column that `Imperfect` added.
            result = result[..., 1:] if query.axes == 2 else result - (result > 0).astype(jnp.int32)
    if query.axes:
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
    given: tuple[Any, ...],
    *key: Array,
) -> Array:
    check_method(method)
    inputs.check_novel_weight(novel_weight)
    if method == "bp" and query.axes == 1:
        raise ValueError(
            'method="bp" gives no joint assignments. Use posterior(..., method="bp") for each '
            "instance's probabilities."
        )
    logits, labels, mask = inputs.checked_inputs(logits, labels, mask, novel)
    unknown, allowed, miss_rate, contexts = given
    evidence = Evidence(
        inputs.flags_like(unknown, "unknown", labels.shape, "labels"),
        inputs.flags_like(allowed, "allowed", logits.shape, "logits"),
        inputs.as_miss_rate(miss_rate, logits.dtype),
        inputs.as_contexts(contexts, labels.shape, logits.dtype),
    )
    listed: Any = labels
    if evidence.unknown is not None and not inputs.is_traced(evidence.unknown):
        listed = labels & ~evidence.unknown
    size, exact = logits.shape[-2], method == "exact"
    bound = inputs.label_bound(listed, size, max_labels, exact)
    if evidence.miss_rate is not None and query.axes == 1:
        most = min(bound + 1, labels.shape[-1])
        refuse_large_label_set(most, size, "With one that miss_rate allows for, a bag")
    answer = functools.partial(_answer, query, Method(bound, not exact))
    arrays = logits, labels, mask, jnp.asarray(novel_weight, logits.dtype)
    return meshes.call(answer, logits.ndim - 2 + query.axes, arrays, evidence, *key)


def log_likelihood(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    method: str = "exact",
    unknown: ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    miss_rate: ArrayLike = 0.0,
    contexts: Contexts | None = None,
) -> Array:
    r"""log p(label set | logits), summed exactly over the hidden instance labels.

    Each of a bag's n instances draws a label :math:`y_i` from :math:`p_i`, the softmax of its
    logits. The bag's label set :math:`L` is the union of those labels, without the novel class 0.
    With :math:`\lambda` the `novel_weight`, and without the last four arguments, the result is

    .. math::
        \log \sum_{y \,:\, \{y_1, \dots, y_n\} \setminus \{0\} = L} \;
        \prod_{i=1}^n \lambda^{[y_i = 0]} \, p_i(y_i).

    Its gradient by the logits is then `posterior` minus their softmax.

    Args:
        logits: `[..., n, C+1]`, unnormalised, with the novel class in column 0; `[..., n, C]`
            with `novel=False`.
        labels: Boolean `[..., C]`: the bag's label set.
        mask: Boolean `[..., n]`, true for real instances. Padded rows may hold anything.
        novel: Whether an instance may belong to no known class.
        novel_weight: A positive scalar that multiplies p(novel) after the softmax. At any value
            but 1 the result is a training objective, not a probability.
        max_labels: A static bound on the size of label sets. Every bag costs `2^max_labels`.
            It is read from `labels` unless they are traced.
        method: `"exact"`, for up to 20 labels; or `"bp"` for belief propagation, which is
            approximate and costs only `max_labels` for each instance. See `bp_converged`.
        unknown: Boolean `[..., C]`: nobody checked this bag for the class, so it is neither
            required nor forbidden, whatever `labels` holds.
        allowed: Boolean, shaped like `logits`: the labels that each instance may take. The result
            is then the probability of the label set *and* of that. One true column is a known
            label.
        miss_rate: A scalar below 1: the probability that the labeller leaves out a bag's only
            class. At most one class of a bag is missed. Above 0, it costs a likelihood for each
            class.
        contexts: Groups of classes, one of which each bag draws on. See `Contexts`.

    Returns:
        `[...]`, a log-likelihood for each bag. It is -inf for an impossible bag, and NaN for one
        whose traced labels are more than `max_labels`.

    Raises:
        ValueError: If the shapes disagree, if labels that are not traced exceed `max_labels`, or
            if the exact method would need more than 20.
        TypeError: If `labels`, `mask`, `unknown` or `allowed` is not boolean.

    Examples:
        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> logits = jnp.zeros((2, 2))  # Two instances, each as likely novel as not.
        >>> labels = jnp.array([True])  # At least one of them has the class.
        >>> print(f"{jnp.exp(mimljax.log_likelihood(logits, labels)):.2f}")
        0.75
        >>> first_is_novel = jnp.array([[True, False], [True, True]])
        >>> value = mimljax.log_likelihood(logits, labels, allowed=first_is_novel)
        >>> print(f"{jnp.exp(value):.2f}")
        0.25

    References:
        Pham, Raich, Fern and Perez Arriaga, *Multi-instance multi-label learning in the presence
        of novel class instances*, ICML 2015.
    """
    given = unknown, allowed, miss_rate, contexts
    return _ask(_VALUE, logits, labels, mask, novel, novel_weight, max_labels, method, given)


def posterior(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    method: str = "exact",
    unknown: ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    miss_rate: ArrayLike = 0.0,
    contexts: Contexts | None = None,
) -> Array:
    r"""p(instance label | label set, logits): each instance's label, given what its bag holds.

    In the model of `log_likelihood`, instance :math:`i` of a bag with the label set :math:`L` has
    the class :math:`c` with the probability

    .. math:: q_{ic} = \frac{p(y_i = c, L)}{p(L)}.

    Args:
        logits: `[..., n, C+1]`, with the novel class in column 0; `[..., n, C]` with `novel=False`.
        labels: Boolean `[..., C]`: the bag's label set.
        mask: Boolean `[..., n]`, true for real instances.
        novel: Whether an instance may belong to no known class.
        novel_weight: A scalar that multiplies p(novel), as in `log_likelihood`.
        max_labels: A static bound on the size of label sets, as in `log_likelihood`.
        method: `"exact"`, or `"bp"` for the approximate beliefs of belief propagation.
        unknown: Boolean `[..., C]`: unchecked classes, as in `log_likelihood`.
        allowed: Boolean, shaped like `logits`: each instance's choices, as in `log_likelihood`.
        miss_rate: A scalar: the probability of a missed class, as in `log_likelihood`.
        contexts: Groups of classes, one of which each bag draws on. See `Contexts`.

    Returns:
        Probabilities, shaped like `logits`. Padded rows and impossible bags get zeros.

    Examples:
        Three assignments explain this bag, and each instance has the class in two of them.

        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> posterior = mimljax.posterior(jnp.zeros((2, 2)), jnp.array([True]))
        >>> print(f"novel {posterior[0, 0]:.3f}, the class {posterior[0, 1]:.3f}")
        novel 0.333, the class 0.667

    References:
        Pham, Raich, Fern and Perez Arriaga, *Multi-instance multi-label learning in the presence
        of novel class instances*, ICML 2015.
    """
    given = unknown, allowed, miss_rate, contexts
    return _ask(_POSTERIOR, logits, labels, mask, novel, novel_weight, max_labels, method, given)


def bp_converged(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    unknown: ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    miss_rate: ArrayLike = 0.0,
    contexts: Contexts | None = None,
) -> Array:
    """For each bag, whether `method="bp"` reaches a fixed point on these arguments.

    A fixed point is still an approximation.

    Args:
        logits: `[..., n, C+1]`, with the novel class in column 0; `[..., n, C]` with `novel=False`.
        labels: Boolean `[..., C]`: the bag's label set.
        mask: Boolean `[..., n]`, true for real instances.
        novel: Whether an instance may belong to no known class.
        novel_weight: A scalar that multiplies p(novel), as in `log_likelihood`.
        max_labels: A static bound on the size of label sets, as in `log_likelihood`.
        unknown: Boolean `[..., C]`: unchecked classes, as in `log_likelihood`.
        allowed: Boolean, shaped like `logits`: each instance's choices, as in `log_likelihood`.
        miss_rate: A scalar: the probability of a missed class, as in `log_likelihood`.
        contexts: Groups of classes, one of which each bag draws on. See `Contexts`.

    Returns:
        Boolean `[...]`.

    Examples:
        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> logits, labels = jnp.zeros((100, 31)), jnp.ones(30, bool)  # Too many to be exact.
        >>> print(mimljax.bp_converged(logits, labels))
        True
    """
    given = unknown, allowed, miss_rate, contexts
    return _ask(_CONVERGED, logits, labels, mask, novel, novel_weight, max_labels, "bp", given)


def most_likely_labels(
    logits: ArrayLike,
    labels: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    novel: bool = True,
    novel_weight: ArrayLike = 1.0,
    max_labels: int | None = None,
    method: str = "exact",
    unknown: ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    miss_rate: ArrayLike = 0.0,
    contexts: Contexts | None = None,
) -> Array:
    r"""The best joint assignment whose union is the label set.

    In the model of `log_likelihood`, for the label set :math:`L`, it is

    .. math:: \hat{y} = \arg\max_y \; p(y_1, \dots, y_n \mid L).

    The largest entry of each row of `posterior` may leave a label without an instance. This does
    not. With `unknown` or `miss_rate`, the union may hold more than the label set.

    Args:
        logits: `[..., n, C+1]`, with the novel class in column 0; `[..., n, C]` with `novel=False`.
        labels: Boolean `[..., C]`: the bag's label set.
        mask: Boolean `[..., n]`, true for real instances.
        novel: Whether an instance may belong to no known class.
        novel_weight: A scalar that multiplies p(novel), as in `log_likelihood`.
        max_labels: A static bound on the size of label sets, as in `log_likelihood`.
        method: Only `"exact"`: belief propagation gives no joint assignments.
        unknown: Boolean `[..., C]`: unchecked classes, as in `log_likelihood`.
        allowed: Boolean, shaped like `logits`: each instance's choices, as in `log_likelihood`.
        miss_rate: A scalar: the probability of a missed class, as in `log_likelihood`.
        contexts: Groups of classes, one of which each bag draws on. See `Contexts`.

    Returns:
        Integer `[..., n]` columns of `logits`. Padded rows get -1, and the instances of a bag
        whose likelihood is not finite get -2.

    Examples:
        Both instances look novel, but one must have the bag's class.

        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> logits = jnp.array([[3.0, 0.0], [1.0, 0.0]])
        >>> print(mimljax.most_likely_labels(logits, jnp.array([True])))
        [0 1]
    """
    given = unknown, allowed, miss_rate, contexts
    return _ask(_BEST, logits, labels, mask, novel, novel_weight, max_labels, method, given)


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
    unknown: ArrayLike | None = None,
    allowed: ArrayLike | None = None,
    miss_rate: ArrayLike = 0.0,
    contexts: Contexts | None = None,
) -> Array:
    r"""One exact draw from the joint posterior of the instances' labels.

    In the model of `log_likelihood`, for the label set :math:`L`, it draws

    .. math:: y \sim p(y_1, \dots, y_n \mid L).

    Args:
        key: One JAX random key, for the whole batch.
        logits: `[..., n, C+1]`, with the novel class in column 0; `[..., n, C]` with `novel=False`.
        labels: Boolean `[..., C]`: the bag's label set.
        mask: Boolean `[..., n]`, true for real instances.
        novel: Whether an instance may belong to no known class.
        novel_weight: A scalar that multiplies p(novel), as in `log_likelihood`.
        max_labels: A static bound on the size of label sets, as in `log_likelihood`.
        method: Only `"exact"`: belief propagation gives no joint assignments.
        unknown: Boolean `[..., C]`: unchecked classes, as in `log_likelihood`.
        allowed: Boolean, shaped like `logits`: each instance's choices, as in `log_likelihood`.
        miss_rate: A scalar: the probability of a missed class, as in `log_likelihood`.
        contexts: Groups of classes, one of which each bag draws on. See `Contexts`.

    Returns:
        Integer `[..., n]` columns of `logits`. Padded rows get -1, and the instances of a bag
        whose likelihood is not finite get -2.

    Examples:
        Two instances and two labels: each takes one, in either order.

        >>> import jax
        >>> import jax.numpy as jnp
        >>> import mimljax
        >>> logits, labels = jnp.zeros((2, 3)), jnp.array([True, True])
        >>> drawn = mimljax.sample_labels(jax.random.key(0), logits, labels)
        >>> sorted(drawn.tolist())
        [1, 2]
    """
    if key is None:
        raise TypeError("sample_labels needs a random key, such as jax.random.key(0).")
    given = unknown, allowed, miss_rate, contexts
    return _ask(_SAMPLE, logits, labels, mask, novel, novel_weight, max_labels, method, given, key)
