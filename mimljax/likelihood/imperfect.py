"""The label-set model for labels as people have them: unknown, known for an instance, or missed.

Each reduces to the plain cover, so the solvers know of none of them.

- A label that an instance may not take has its probability zeroed, without renormalising.
- An unknown class is neither required nor forbidden, so it joins the novel class in slot 0.
- If a class may have been missed, the true label set is one of C + 1 *candidates*: the listed
  set, or that set with one more class. The likelihood is their weighted sum.

A candidate's class c can be *required*, in a slot of its own. Exact sums instead let it join
slot 0, and subtract the listed set: p(L + c) = p(L, with c unknown) - p(L). That halves the table,
and spares inclusion-exclusion an improbable label, on which it would cancel. The subtraction is
safe, because all that is taken away is at most C r times the result, with r as in `missed`.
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
from mimljax.likelihood.members import Members
from mimljax.likelihood.missed import log_reporting
from mimljax.likelihood.rules import Method
from mimljax.likelihood.slots import ByColumn, Narrowed, Problem, lookup, lookup_apart, slot_columns


class Evidence(NamedTuple):
    """The keywords of `log_likelihood`. Those that are None add nothing to the program."""

    unknown: Array | np.ndarray | None = None
    allowed: Array | np.ndarray | None = None
    miss_rate: Array | None = None
    contexts: Contexts | None = None

    @property
    def is_plain(self) -> bool:
        return all(part is None for part in self)


def merge_unknown(values: Array, unknown: Array) -> Array:
    """Log-weights, with columns on axis 0, where the unknown classes' have joined column 0."""
    joined = jnp.concatenate([values[:1], jnp.where(unknown, values[1:], -jnp.inf)])
    rest = jnp.where(unknown, -jnp.inf, values[1:])
    return jnp.concatenate([logmath.logsumexp(joined, 0)[None], rest])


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
        if self.evidence.unknown is None:
            return values
        return merge_unknown(values, self.free[1:, None])

    def added(self) -> Bool[Array, "classes candidates bags"]:
        """The class that each candidate adds to the labels. The first adds none."""
        classes = len(self.labels)
        count = 1 if self.evidence.miss_rate is None else classes + 1
        unlisted = ~self.labels & ~self.free[1:]
        return jnp.eye(classes, count, 1, dtype=bool)[..., None] & unlisted[:, None]

    def log_priors(self) -> Float[Array, "candidates bags"]:
        """For each candidate, log W and the log probability that it is reported as the labels."""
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

    def candidates(self, log_p: ByColumn, method: Method, *, required: bool) -> "_Candidates":
        added, n = self.added(), len(self.mask)
        may_miss = self.evidence.miss_rate is not None
        if may_miss and required:
            method = method._replace(max_labels=min(method.max_labels + 1, len(self.labels)))
        columns, of_column = slot_columns(self.labels, True, method.max_labels)
        by_slot, mask = lookup_apart(log_p, columns, -jnp.inf)[:, :, None], self.mask[:, None]
        count = jnp.broadcast_to(self.labels.sum(0, dtype=jnp.int32)[None], added.shape[1:])
        slot, fraction = jnp.zeros_like(count[0]), None
        if may_miss:
            adds = added.any(0)
            extra = jnp.where(adds[None], log_p.swapaxes(0, 1), -jnp.inf)
            if required:
                slot, count = count[0] + 1, count + adds.astype(jnp.int32)
            is_added_slot = (np.arange(len(by_slot), dtype=np.int32)[:, None] == slot[None])[
                :, None, None
            ]
            before = jnp.where(is_added_slot, by_slot, -jnp.inf).max(0)
            fraction = jnp.exp(logmath.log_fraction(extra, jnp.broadcast_to(before, extra.shape)))
            both = logmath.logsumexp(jnp.stack(jnp.broadcast_arrays(before, extra)), 0)
            by_slot = jnp.where(is_added_slot, both[None], by_slot)
            # A listed or unknown class is no candidate. Its bag is emptied, so that the slower
            # solver never retries it.
            mask = mask & (adds | (np.arange(len(adds)) == 0)[:, None])[None]
        is_long = n > logmath.LONGEST_PLAIN_SUM
        problem = Narrowed(
            by_slot.reshape(len(by_slot), n, count.size),
            count.ravel(),
            mask.reshape(n, count.size),
            jnp.zeros_like(self.log_novel_weight, shape=count.size),
            lax.stop_gradient(self._log_inside()).reshape(n, count.size) if is_long else None,
        )
        priors = self.log_priors()
        repeats = logmath.logsumexp(priors[1:], 0) if may_miss and not required else None
        return _Candidates(problem, method, columns, of_column, slot, fraction, priors, repeats)


class _Candidates(NamedTuple):
    problem: Narrowed
    """Each candidate of each bag, as a bag of its own."""
    method: Method
    columns: Int[Array, "slots bags"]
    of_column: Int[Array, "columns bags"]
    added_slot: Int[Array, " bags"]
    added_fraction: Float[Array, "n candidates bags"] | None
    """The added class's fraction of that slot."""
    log_priors: Float[Array, "candidates bags"]
    log_repeats: Float[Array, " bags"] | None
    """The weight with which the other candidates count the listed set again."""

    def apart(self, values: Any) -> Array:
        return values.reshape(*values.shape[:-1], *self.log_priors.shape)

    def terms(self, values: Array) -> Float[Array, "candidates bags"]:
        is_out = self.log_priors == -jnp.inf
        return jnp.where(is_out, -jnp.inf, self.log_priors + self.apart(values))

    def total(self, values: Array) -> tuple[Array, Array]:
        """The log of the weighted sum, and each candidate's fraction of it.

        The first candidate's fraction may be negative.
        """
        terms = self.terms(values)
        log_sum, fractions = logmath.logsumexp(terms, 0), logmath.softmax(terms, 0)
        if self.log_repeats is None:
            return log_sum, fractions
        is_out = self.log_priors[0] == -jnp.inf
        excess = fractions[0] * jnp.exp(self.log_repeats - jnp.where(is_out, 0, self.log_priors[0]))
        return log_sum + jnp.log1p(-excess), fractions.at[0].add(-excess) / (1 - excess)[None]


def value(bags: Imperfect, method: Method) -> Array:
    candidates = bags.candidates(bags.merged(bags.log_p()), method, required=method.approximate)
    total = candidates.total(rules.value(candidates.problem, candidates.method))[0]
    contexts = bags.evidence.contexts
    if contexts is None:
        return total
    logits = bags.merged(bags.logits - logmath.finite_peak(bags.logits, 0))
    members = Members.in_order(bags.mask.T)
    return in_contexts.normalised(total, logits.T.reshape(-1, len(logits)), members, contexts)


def posterior(bags: Imperfect, method: Method) -> ByColumn:
    log_p = bags.log_p()
    candidates = bags.candidates(bags.merged(log_p), method, required=method.approximate)
    result = rules.infer(candidates.problem, candidates.method)
    fractions, is_out = candidates.total(result.value)[1], candidates.log_priors == -jnp.inf
    by_slot = jnp.where(is_out[None, None], 0, candidates.apart(result.posterior))
    by_slot, added = by_slot * fractions[None, None], jnp.zeros_like(log_p)
    if candidates.added_fraction is not None:
        is_added_slot = (
            np.arange(len(by_slot), dtype=np.int32)[:, None] == candidates.added_slot[None]
        )
        moved = jnp.where(
            is_added_slot[:, None, None], by_slot * candidates.added_fraction[None], 0
        )
        by_slot, added = by_slot - moved, moved.sum(0).swapaxes(0, 1)
    by_slot = by_slot.sum(2)
    listed = lookup(by_slot, candidates.of_column.at[0].set(-1), 0.0)
    free = by_slot[:1] * logmath.softmax(bags.of_free(log_p), 0)
    whole = listed + free + added
    return jnp.where(bags.mask[None], whole - lax.stop_gradient(whole - whole.clip(0, 1)), 0)


def converged(bags: Imperfect, method: Method) -> Array:
    log_p = lax.stop_gradient(bags.merged(bags.log_p()))
    candidates = bags.candidates(log_p, method, required=True)
    return candidates.apart(rules.converged(candidates.problem, candidates.method)).all(0)


def _slots_as_classes(problem: Narrowed) -> Problem:
    used = jnp.arange(len(problem.logits) - 1, dtype=np.int32)[:, None] < problem.n_labels[None]
    logits = jnp.where(problem.mask[None], problem.logits, 0)
    return Problem(logits, used, problem.mask, problem.log_novel_weight)


def _as_columns(
    candidates: _Candidates, slots: Array, scores: Array, chosen: Array, in_slot_0: Array
) -> Int[Array, "n bags"]:
    """The `chosen` candidate's assignment, from its slots to the columns of the logits."""
    taken = jnp.take_along_axis(candidates.apart(slots), chosen[None, None], 1)[:, 0]
    columns = jnp.take_along_axis(candidates.columns, jnp.maximum(taken, 0), 0)
    columns = jnp.where(taken == 0, in_slot_0, jnp.where(columns < 0, chosen[None], columns))
    solved = jnp.isfinite(scores.max(0))[None] & (taken >= 0)
    mask = candidates.apart(candidates.problem.mask)[:, 0]
    return jnp.where(mask, jnp.where(solved, columns, decoding.UNSOLVED), decoding.PADDING)


_argmax = functools.partial(lax.argmax, axis=0, index_dtype=jnp.int32)


def best(bags: Imperfect, method: Method) -> Int[Array, "n bags"]:
    """In slot 0 an instance takes its likeliest label, so that slot holds a maximum, not a sum."""
    log_p = lax.stop_gradient(bags.log_p())
    free = bags.of_free(log_p)
    candidates = bags.candidates(log_p.at[0].set(free.max(0)), method, required=True)
    problem, method = candidates.problem, candidates.method
    slots = decoding.best(_slots_as_classes(problem), method)
    taken = jnp.take_along_axis(problem.logits, jnp.maximum(slots, 0)[None], 0)[0]
    # Subtracting each instance's maximum keeps a long bag's total small, so that it keeps the
    # digits in which candidates differ.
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
    candidates = bags.candidates(bags.merged(log_p), method, required=True)
    problem, method = candidates.problem, candidates.method
    scores = candidates.terms(rules.value(problem, method))
    slots = decoding.sample(_slots_as_classes(problem), method, keys[0])
    chosen = draw(keys[1], scores - logmath.finite_peak(scores, 0))
    return _as_columns(candidates, slots, scores, chosen, draw(keys[2], bags.of_free(log_p)))
