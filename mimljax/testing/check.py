"""A bag model against its definition, on bags that are small enough to enumerate."""

import functools
import itertools
import numbers
from collections.abc import Callable, Iterable

import jax
import numpy as np
from jax import Array

from mimljax.likelihood.models import FromFunction
from mimljax.testing.cases import draw
from mimljax.testing.enumeration import Enumeration, LogJoint
from mimljax.testing.trial import Trial, agree

_MOST_TERMS = 2**24


def check_bag_model(
    bag_model: Callable[..., Array],
    log_joint: LogJoint,
    *,
    classes: int = 3,
    columns: int | None = None,
    sizes: Iterable[int] = (1, 2, 3, 4),
    normalised: bool = True,
    draws: int = 3,
    scale: float = 1.5,
    tolerance: float = 1e-9,
    seed: int = 0,
) -> None:
    r"""Check a bag model against its definition, and raise an error that shows any slip.

    The definition is the joint probability of a bag's labels :math:`Y` and its instances' hidden
    labels :math:`H`, given the logits :math:`z`. The value and the gradient must be

    .. math::

        \log p(Y \mid z) = \log \sum_H p(Y, H \mid z), \qquad
        \nabla \log p(Y \mid z) = \sum_H p(H \mid Y, z) \, \nabla \log p(Y, H \mid z).

    The label vectors' probabilities must sum to one, and an impossible bag must give -inf and a
    zero gradient. Nothing may change with padding (even NaN), with the order of the instances,
    under `jit` or `vmap`, or in a batch. The checks run in float64, and leave JAX's configuration
    as it was.

    Args:
        bag_model: A function of `(logits, labels, mask)`, with the shapes `[n, columns]`,
            boolean `[classes]` and boolean `[n]`, that returns the log-likelihood. As in `fit`,
            it is also given `max_labels` if it takes that.
        log_joint: A function of `(logits, labels, hidden)` for one unpadded bag, where `hidden`
            holds `[n]` columns of `logits`. It returns log p(labels, hidden | logits), which is
            -inf where they conflict. JAX must be able to differentiate it by the logits, but it
            may use plain Python on the other two.
        classes: The length of `labels`. Every boolean vector of this length is tried.
        columns: How many labels an instance can take. By default `classes + 1`: the novel class,
            and then the known ones.
        sizes: The numbers of instances to try. Each bag is a sum of `columns ** n` terms.
        normalised: Whether the label vectors' probabilities must sum to one. Turn it off for an
            objective that is not a probability.
        draws: How many arrays of random logits to try for each size, after one of zeros.
        scale: Their standard deviation.
        tolerance: The largest error allowed, over one plus the size of the right number.
        seed: Of the random logits.

    Raises:
        AssertionError: With the first check that fails, its smallest failing bag, and both numbers.

    Examples:
        One class, which a bag has if all of its instances do:

        >>> import jax, jax.numpy as jnp, mimljax
        >>> def log_joint(logits, labels, hidden):
        ...     log_p = jax.nn.log_softmax(logits)[jnp.arange(len(hidden)), hidden].sum()
        ...     return jnp.where((hidden == 1).all() == labels[0], log_p, -jnp.inf)
        >>> def every_instance(logits, labels, mask):
        ...     log_p = jax.nn.log_softmax(jnp.where(mask[..., None], logits, 0))
        ...     log_all = jnp.where(mask, log_p[..., 1], 0).sum(-1)
        ...     log_not_all = jnp.log(-jnp.expm1(log_all))
        ...     return jnp.where(labels[..., 0], log_all, log_not_all)
        >>> mimljax.testing.check_bag_model(every_instance, log_joint, classes=1, sizes=[1, 2])

        Noisy-OR is another model, though not for a bag of one:

        >>> try:
        ...     mimljax.testing.check_bag_model(mimljax.log_likelihood, log_joint, classes=1)
        ... except AssertionError as error:
        ...     print(*str(error).splitlines()[:5], sep="\n")
        The value differs from the sum of log_joint over every hidden assignment.
        The smallest failing bag has 2 instances:
          logits = [[0.0, 0.0],
                    [0.0, 0.0]]
          labels = [False]

    References:
        Zhu, Wu, Wei, Chang and Tu, *Unsupervised object class discovery via saliency-guided
        multiple class learning*, CVPR 2012: Theorem 1 of the supplement.
    """
    sizes = _checked_sizes(sizes, classes, columns, draws)
    columns = classes + 1 if columns is None else columns
    if not 0 < tolerance < 1 or not 0 < scale < np.inf:
        raise ValueError(
            f"tolerance must be between 0 and 1, and scale positive, not {tolerance} and {scale}."
        )
    if agree(np.zeros(()), np.ones(()), 0):
        raise RuntimeError("chex's assertions are disabled. Call chex.enable_asserts() first.")
    if FromFunction(bag_model).limits.bounds_labels:
        bag_model = functools.partial(bag_model, max_labels=classes)

    # With as many rows as columns, a wrong axis could pass for the right one.
    padded_size = next(
        n for n in range(sizes[-1] + 2, sizes[-1] + 5) if n not in (classes, columns)
    )
    trial = Trial(bag_model, padded_size, tolerance)
    rng = np.random.default_rng(seed)
    with jax.enable_x64(True), jax.debug_nans(False), jax.debug_infs(False):
        by_size = []
        for size in sizes:
            cases = draw(rng, size, columns, classes, draws, scale)
            by_size.append(trial.values(cases, Enumeration(log_joint, cases[0])))
        # Values are checked first: a slip in the derivation could fail any later check too.
        checks = [trial.sums_to_one] if normalised else []
        checks += [trial.gradients, trial.in_other_orders]
        checks += [trial.with_padding, trial.under_vmap, trial.without_jit, trial.in_a_batch]
        for check, results in itertools.product(checks, by_size):
            check(results)


def _checked_sizes(
    sizes: Iterable[int], classes: int, columns: int | None, draws: int
) -> list[int]:
    listed = sorted(set(sizes)) if isinstance(sizes, Iterable) else []
    if not listed:
        raise ValueError(f"sizes must list some numbers of instances, like [1, 2], not {sizes!r}.")
    given = {"classes": classes, "columns": 1 if columns is None else columns, "draws": draws}
    for name, count in [*given.items(), *(("Each of sizes", size) for size in listed)]:
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}.")
    choices = int(columns or classes + 1)
    if choices ** int(listed[-1]) * 2 ** int(classes) > _MOST_TERMS:
        raise ValueError(
            f"Bags of {listed[-1]} have {choices}^{listed[-1]} assignments for each of 2^{classes} "
            "label vectors, which is too many to list. Use smaller sizes, or fewer classes."
        )
    return listed
