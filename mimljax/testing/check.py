"""A bag model against its definition, on bags that are small enough to enumerate."""

import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.likelihood.models import FromFunction
from mimljax.testing import claims
from mimljax.testing.cases import Case, Claim, describe, draw
from mimljax.testing.enumeration import NEEDS_VALUES, Answer, Enumeration, LogJoint

_MOST_TERMS = 2**24
_FILLS = (3.0, np.nan, np.inf, -np.inf)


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
        AssertionError: With the check that failed, the smallest bag that fails, and both numbers.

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
    if _agree(np.zeros(()), np.ones(()), 0):
        raise RuntimeError("chex's assertions are disabled. Call chex.enable_asserts() first.")
    if FromFunction(bag_model).limits.bounds_labels:
        bag_model = functools.partial(bag_model, max_labels=classes)

    # With as many rows as columns, a wrong axis could pass for the right one.
    padded_size = next(
        n for n in range(sizes[-1] + 2, sizes[-1] + 5) if n not in (classes, columns)
    )
    trial, rng = _Trial(bag_model, padded_size, tolerance), np.random.default_rng(seed)
    with jax.enable_x64(True), jax.debug_nans(False), jax.debug_infs(False):
        for size in sizes:
            groups = draw(rng, size, columns, classes, draws, scale)
            cases = [case for group in groups for case in group]
            expected = list(map(Enumeration(log_joint, cases[0]), cases))
            found = trial.against_definition(cases, expected)
            if normalised:
                trial.sums_to_one(groups, found)
            trial.in_other_orders(cases, found)
            trial.with_padding(cases, found)
            trial.under_transformations(cases, found)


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


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    try:
        chex.assert_trees_all_close(found, expected, rtol=tolerance, atol=tolerance)
    except AssertionError:
        return False
    return True


def _stacked(cases: Sequence[Case]) -> Case:
    return Case(*map(np.stack, zip(*cases, strict=True)))


class _Trial:
    """Padded bags share one shape, so that each transformation is compiled only once."""

    def __init__(self, bag_model: Callable[..., Array], padded_size: int, tolerance: float) -> None:
        self.bag_model, self.padded_size, self.tolerance = bag_model, padded_size, tolerance
        with_gradient = jax.value_and_grad(self.value)
        self.compiled = jax.jit(with_gradient)
        self.mapped = jax.jit(jax.vmap(with_gradient))
        self.batched = jax.jit(bag_model)

    def value(self, *bag: Any) -> Array:
        value = jnp.asarray(self.bag_model(*map(jnp.asarray, bag)))
        if value.shape:
            raise AssertionError(
                f"bag_model returned shape {value.shape} for one bag, with logits of shape "
                f"{bag[0].shape}. It must return one number."
            )
        return value

    def answer(self, case: Case) -> Answer:
        try:
            return Answer(*map(np.asarray, self.compiled(*case)))
        except NEEDS_VALUES as error:
            self.value(*case)  # A fault that has nothing to do with jit shows as itself.
            raise AssertionError(
                f"bag_model does not run under jit and grad.\n{describe(case)}\n"
                "Use jax.numpy throughout, with jnp.where in place of `if` and of boolean indices."
            ) from error

    def hold(self, claim: Claim, case: Case, found: Any, expected: Any) -> None:
        """Either two numbers, or two answers."""
        for own, right in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            if not _agree(own, right, self.tolerance):
                raise claim.broken(describe(case), np.asarray(own), np.asarray(right))

    def against_definition(self, cases: list[Case], expected: list[Answer]) -> list[Answer]:
        found = list(map(self.answer, cases))
        for case, own, right in zip(cases, found, expected, strict=True):
            if not _agree(own.value, right.value, self.tolerance):
                # Blame the derivation only if a direct call shows the user the same number.
                self.hold(claims.JIT, case, own.value, np.asarray(self.value(*case)))
            claim = claims.IMPOSSIBLE if right.value == -np.inf else claims.VALUE
            self.hold(claim, case, own.value, right.value)
        for case, own, right in zip(cases, found, expected, strict=True):
            claim = claims.IMPOSSIBLE if right.value == -np.inf else claims.THEOREM_1
            self.hold(claim, case, own.gradient, right.gradient)
        return found

    def sums_to_one(self, groups: list[list[Case]], found: list[Answer]) -> None:
        totals = np.exp([own.value for own in found]).reshape(len(groups), -1).sum(1)
        for (case, *_), total in zip(groups, totals, strict=True):
            if not _agree(total, np.ones(()), self.tolerance):
                bag = describe(case, labels="each in turn")
                raise claims.NORMALISED.broken(bag, np.asarray(total), np.ones(()))

    def in_other_orders(self, cases: list[Case], found: list[Answer]) -> None:
        """A swap and a rotation, from which every order can be made."""
        rows = np.arange(len(cases[0].logits))
        for order in (np.append(rows[1::-1], rows[2:]), np.roll(rows, 1)):
            for case, own in zip(cases, found, strict=True):
                value, gradient = self.answer(case._replace(logits=case.logits[order]))
                self.hold(claims.ORDER, case, own, Answer(value, gradient[np.argsort(order)]))

    def _padded(self, case: Case, own: Answer, turn: int, fill: float) -> tuple[Case, Answer]:
        """The padding comes last at turn 0, and moves one row along with each turn."""
        rows = np.sort((np.arange(len(case.logits)) + turn) % self.padded_size)
        padded = case.padded(rows, self.padded_size, fill)
        gradient = np.zeros(padded.logits.shape)
        gradient[rows] = own.gradient
        return padded, Answer(own.value, gradient)

    def with_padding(self, cases: list[Case], found: list[Answer]) -> None:
        for fill in _FILLS:
            for turn, (case, own) in enumerate(zip(cases, found, strict=True)):
                padded, expected = self._padded(case, own, turn, fill)
                self.hold(claims.PADDING, padded, self.answer(padded), expected)

    def under_transformations(self, cases: list[Case], found: list[Answer]) -> None:
        pairs = [self._padded(case, own, 0, np.nan) for case, own in zip(cases, found, strict=True)]
        batch = _stacked([case for case, _ in pairs])
        mapped = zip(*map(np.asarray, self.mapped(*batch)), strict=True)
        for (case, own), answer in zip(pairs, mapped, strict=True):
            self.hold(claims.VMAP, case, answer, own)

        # A direct call may compile every loop afresh, so only one bag of each size has one.
        case, own = next((pair for pair in pairs[::-1] if np.isfinite(pair[1].value)), pairs[0])
        direct = np.asarray(self.value(*case))
        if not _agree(direct, own.value, self.tolerance):
            self.hold(claims.JIT, case, np.asarray(jax.jit(self.value)(*case)), direct)
            self.hold(claims.GRAD, case, direct, own.value)

        try:
            values = np.asarray(self.batched(*batch))
        except (TypeError, ValueError, IndexError):
            return  # It is written for one bag, and `fit` says so. Only a silent mix-up fails here.
        if values.shape == (len(pairs),):
            for (case, own), value in zip(pairs, values, strict=True):
                self.hold(claims.BATCH, case, value, own.value)
