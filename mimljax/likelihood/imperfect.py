"""The label-set model for labels as people have them: unknown, known for an instance, or missed.

Each reduces to the plain cover, so the solvers know of none of them.

- A label that an instance may not take has its probability zeroed, without renormalising.
- An unknown class is neither required nor forbidden, so it joins the novel class in slot 0.
- If a class may have been missed, the true label set is one of C + 1 *candidates*: the listed
  set, or that set with one more class. The likelihood is their weighted sum.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from mimljax.likelihood import contexts as in_contexts
from mimljax.likelihood import decoding, logmath, rules
from mimljax.likelihood.contexts import Contexts
from mimljax.likelihood.missed import log_reporting
from mimljax.likelihood.rules import Method
from mimljax.likelihood.slots import ByColumn, Narrowed, Problem, lookup, slot_columns


class Evidence(NamedTuple):
    """The keywords of `log_likelihood`. Those that are None add nothing to the program."""

    unknown: Array | np.ndarray | None = None
    allowed: Array | np.ndarray | None = None
    miss_rate: Array | None = None
    contexts: Contexts | None = None

    @property
    def is_plain(self) -> bool:
        return all(part is None for part in self)


class Imperfect(NamedTuple):
    """A batch of bags, which lie along the last axis. Column 0 is there even without novel."""

    logits: ByColumn
    labels: Bool[Array, "classes bags"]
    mask: Bool[Array, "n bags"]
    log_novel_weight: Float[Array, " bags"]
    free: Bool[Array, "columns bags"]
    """The columns of slot 0: the novel class and the unknown ones."""
    evidence: Evidence
    """With `allowed` laid out like the logits, and the contexts' weights `[bags, M]`."""

    @classmethod
    def of(cls, problem: Problem, evidence: Evidence) -> "Imperfect":
        """`evidence` has the batch axes in front that `as_problem` has folded."""
        (logits, labels, mask, log_weight), (unknown, allowed, rate, contexts) = problem, evidence
        (classes, bags), first = labels.shape, ((1 - problem.novel, 0), (0, 0), (0, 0))
        free = jnp.zeros_like(labels) if unknown is None else unknown.reshape(bags, classes).T
        if allowed is not None:
            allowed = allowed.reshape(bags, *allowed.shape[-2:]).T
            allowed = jnp.pad(allowed, (first[0], (0, len(mask) - allowed.shape[1]), (0, 0)))
        return cls(
            jnp.pad(logits, first, constant_values=-jnp.inf),
            labels & ~free,
            mask,
            log_weight,
            jnp.pad(free, ((1, 0), (0, 0)), constant_values=True),
            Evidence(unknown, allowed, rate, contexts and contexts.flattened()),
        )

    def _is_allowed(self) -> Any:
        return True if self.evidence.allowed is None else self.evidence.allowed

    def log_p(self) -> ByColumn:
        """The weight of each instance taking each label."""
        is_novel = (np.arange(len(self.logits)) == 0)[:, None, None]
        weight = jnp.where(is_novel, self.log_novel_weight[None, None], 0)
        return jnp.where(self._is_allowed(), logmath.log_softmax(self.logits, 0) + weight, -jnp.inf)

    def of_free(self, values: ByColumn) -> ByColumn:
        return jnp.where(self.free[:, None], values, -jnp.inf)

    def merged(self, values: ByColumn) -> ByColumn:
        """Log-weights with those of the unknown classes moved to column 0."""
        if self.evidence.unknown is None:
            return values
        rest = jnp.where(self.free[1:, None], -jnp.inf, values[1:])
        return jnp.concatenate([logmath.logsumexp(self.of_free(values), 0)[None], rest])

    def added(self) -> Bool[Array, "classes candidates bags"]:
        """The class that each candidate adds to the labels. The first adds none."""
        classes = len(self.labels)
        count = 1 if self.evidence.miss_rate is None else classes + 1
        unlisted = ~self.labels & ~self.free[1:]
        return jnp.eye(classes, count, 1, dtype=bool)[..., None] & unlisted[:, None]

    def log_priors(self) -> Float[Array, "candidates bags"]:
        """For each candidate, log W and the log chance that it is reported as the labels."""
        (_, _, rate, contexts), added = self.evidence, self.added()
        total = jnp.zeros(added.shape[1:], self.logits.dtype)
        if rate is not None:
            as_listed, one_missed = log_reporting(self.labels.sum(0), rate)
            others = jnp.where(added.any(0)[1:], one_missed[None], -jnp.inf)
            total = jnp.concatenate([as_listed[None], others])
        if contexts is not None:
            total += in_contexts.log_weight_of((self.labels[:, None] | added).T, contexts).T
        return total

    def _log_inside(self) -> Float[Array, "n candidates bags"]:
        """log s_i, to more digits than the sum of the slots has if it is near 0."""
        p = logmath.softmax(self.logits, 0)
        listed = jnp.pad(self.labels[:, None] | self.added(), ((1, 0), (0, 0), (0, 0)))
        outside = (~listed & ~self.free[:, None]).astype(p.dtype)
        kept = jnp.where(self._is_allowed(), p, 0)
        lost = jnp.einsum("cnb,ckb->nkb", kept, outside, precision="highest")
        excess = kept[0] * jnp.expm1(self.log_novel_weight)[None] - (p - kept).sum(0)
        return jnp.log1p(excess[:, None] - lost)

    def candidates(self, log_p: ByColumn, method: Method) -> "_Candidates":
        added, (n, bags) = self.added(), self.mask.shape
        columns, of_column = slot_columns(self.labels, True, method.max_labels)
        own, count = lookup(log_p, columns, -jnp.inf), self.labels.sum(0, dtype=jnp.int32)
        mask, own = self.mask[:, None], own[:, :, None]
        if self.evidence.miss_rate is not None:
            is_next = np.arange(len(own), dtype=np.int32)[:, None] == count[None] + 1
            adds = added.any(0)
            own = jnp.where(
                is_next[:, None, None] & adds[None, None], log_p.swapaxes(0, 1)[None], own
            )
            # A class that is listed or unknown adds nothing. Emptied, its bag costs no retry.
            mask = mask & (adds | (np.arange(len(adds)) == 0)[:, None])[None]
        width = added.shape[1] * bags
        is_long = n > logmath.LONGEST_PLAIN_SUM
        problem = Narrowed(
            own.reshape(len(own), n, width),
            (count[None] + added.sum(0, dtype=jnp.int32)).ravel(),
            mask.reshape(n, width),
            jnp.zeros_like(self.log_novel_weight, shape=width),
            lax.stop_gradient(self._log_inside()).reshape(n, width) if is_long else None,
        )
        return _Candidates(problem, columns, of_column, self.log_priors())


class _Candidates(NamedTuple):
    problem: Narrowed
    """Each candidate of each bag as a bag of its own. A missed class takes the next free slot."""
    columns: Int[Array, "slots bags"]
    of_column: Int[Array, "columns bags"]
    log_priors: Float[Array, "candidates bags"]

    def apart(self, values: Any) -> Array:
        return values.reshape(*values.shape[:-1], *self.log_priors.shape)

    def terms(self, values: Array) -> Float[Array, "candidates bags"]:
        return jnp.where(
            self.log_priors == -jnp.inf, -jnp.inf, self.log_priors + self.apart(values)
        )


def value(bags: Imperfect, method: Method) -> Array:
    candidates = bags.candidates(bags.merged(bags.log_p()), method)
    total = logmath.logsumexp(candidates.terms(rules.value(candidates.problem, method)), 0)
    if (contexts := bags.evidence.contexts) is None:
        return total
    logits = bags.merged(bags.logits - logmath.finite_peak(bags.logits, 0))
    members = in_contexts.Members.in_order(bags.mask.T)
    return in_contexts.normalised(total, logits.T.reshape(-1, len(logits)), members, contexts)


def posterior(bags: Imperfect, method: Method) -> ByColumn:
    log_p = bags.log_p()
    candidates = bags.candidates(bags.merged(log_p), method)
    result = rules.infer(candidates.problem, method)
    chances = logmath.softmax(candidates.terms(result.value), 0)[None, None]
    by_slot = jnp.where(chances == 0, 0, candidates.apart(result.posterior)) * chances
    by_column = lookup(by_slot.sum(2), candidates.of_column.at[0].set(-1), 0.0)
    by_column += by_slot[:1].sum(2) * logmath.softmax(bags.of_free(log_p), 0)
    if bags.evidence.miss_rate is not None:
        is_next = np.arange(len(by_slot))[:, None] == bags.labels.sum(0)[None] + 1
        by_column += jnp.where(is_next[:, None, None], by_slot, 0).sum(0).swapaxes(0, 1)
    return jnp.where(bags.mask[None], by_column, 0)


def converged(bags: Imperfect, method: Method) -> Array:
    candidates = bags.candidates(lax.stop_gradient(bags.merged(bags.log_p())), method)
    return candidates.apart(rules.converged(candidates.problem, method)).all(0)


def _slots_as_classes(problem: Narrowed) -> Problem:
    used = jnp.arange(len(problem.logits) - 1, dtype=np.int32)[:, None] < problem.n_labels[None]
    logits = jnp.where(problem.mask[None], problem.logits, 0)
    return Problem(logits, used, problem.mask, problem.log_novel_weight)


def _as_columns(
    candidates: _Candidates, slots: Array, scores: Array, chosen: Array, in_slot_0: Array
) -> Int[Array, "n bags"]:
    """The `chosen` candidate's assignment, from its slots to the columns of the logits."""
    own = jnp.take_along_axis(candidates.apart(slots), chosen[None, None], 1)[:, 0]
    columns = jnp.take_along_axis(candidates.columns, jnp.maximum(own, 0), 0)
    columns = jnp.where(own == 0, in_slot_0, jnp.where(columns < 0, chosen[None], columns))
    solved = jnp.isfinite(scores.max(0))[None] & (own >= 0)
    mask = candidates.apart(candidates.problem.mask)[:, 0]
    return jnp.where(mask, jnp.where(solved, columns, decoding.UNSOLVED), decoding.PADDING)


_argmax = functools.partial(lax.argmax, axis=0, index_dtype=jnp.int32)


def best(bags: Imperfect, method: Method) -> Int[Array, "n bags"]:
    """In slot 0 an instance takes its likeliest label, so that slot holds a maximum, not a sum."""
    log_p = lax.stop_gradient(bags.log_p())
    free = bags.of_free(log_p)
    candidates = bags.candidates(log_p.at[0].set(free.max(0)), method)
    problem = candidates.problem
    slots = decoding.best(_slots_as_classes(problem), method)
    taken = jnp.take_along_axis(problem.logits, jnp.maximum(slots, 0)[None], 0)[0]
    # Measured from each instance's favourite, a long bag's total keeps the digits that differ.
    regret = candidates.apart(taken) - logmath.finite_peak(log_p, 0)[0, :, None]
    total = jnp.where(problem.mask, regret.reshape(taken.shape), 0).sum(0)
    unsolved = (slots == decoding.UNSOLVED).any(0)
    overflows = problem.n_labels > method.max_labels
    scores = candidates.terms(jnp.where(overflows, jnp.nan, jnp.where(unsolved, -jnp.inf, total)))
    return _as_columns(candidates, slots, scores, _argmax(scores), _argmax(free))


def sample(bags: Imperfect, method: Method, key: Array) -> Int[Array, "n bags"]:
    def draw(key: Array, scores: Array) -> Array:
        return jax.random.categorical(key, scores, 0, mode="high").astype(jnp.int32)

    log_p, keys = lax.stop_gradient(bags.log_p()), jax.random.split(key, 3)
    candidates = bags.candidates(bags.merged(log_p), method)
    scores = candidates.terms(rules.value(candidates.problem, method))
    slots = decoding.sample(_slots_as_classes(candidates.problem), method, keys[0])
    chosen = draw(keys[1], scores - logmath.finite_peak(scores, 0))
    return _as_columns(candidates, slots, scores, chosen, draw(keys[2], bags.of_free(log_p)))
