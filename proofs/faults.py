"""Small faults in the library, each with the check that must catch it. `mutations` applies them.

A row is the check, a piece of the file's text that occurs just once, and what replaces it. Every
file of `likelihood/` that computes needs a row, and so does each solver and derivative rule in it.
"""

from typing import NamedTuple


class Fault(NamedTuple):
    file: str
    """Within the package."""
    module: str
    result: str
    """The check, by its module of `proofs` and its name in the report."""
    right: str
    wrong: str


_SMALL = "zhu_theorem1", "log_likelihood and its gradient"
_NOISY_OR = "zhu_theorem1", "noisy_or_log_likelihood and its gradient"
_WEIGHTS = "zhu_theorem2", "milboost_weights"
_ONE_OF_K = "one_of_k", "one_of_k_log_likelihood and its gradient"
_HESSIAN = "louis", "jax.hessian of log_likelihood"
_POSTERIOR = "pham_proposition1", "The quadratic E-step equals posterior"
_MANY_BAGS = "solvers", "1,400 bags, 40 classes, and a hand-over"
_MANY_BAGS_32 = "solvers", "1,400 bags, 40 classes, and a hand-over, float32"
_MANY_LABELS = "solvers", "Nine labels, in bounded memory, float32"
_LONE_BAG = "solvers", "One bag of 4,096, and a hand-over"
_LONG_BAGS = "solvers", "Long bags with every keyword"
_UNKNOWN = _ALLOWED = "imperfect", "Unknown classes and allowed labels"
_MISSED = _CONTEXTS = "imperfect", "A missed label and contexts"
_NO_NOVEL = "imperfect", "All four, and no novel class"
_SECOND_ORDER = "imperfect", "All four, with the Hessian"
_PACKED = "packed", "Packed bags with 40 classes"
_UNDERFLOW = "packed", "Packed, with a label that underflows, float32"
_SIX_LABELS = "packed", "Packed, with six labels, float32"
_NO_LANES = "packed", "Packed, without lanes"
_ONE_CLASS = "packed", "Packed, with one class"
_ONE_LABEL = "packed", "Packed, with one label for a bag, float32"
_TWICE = "packed", "Packed, along a direction twice"
_TWO_BLOCKS = "packed", "Packed in two blocks, with contexts"
_PARTIAL = "packed", "Packed, with partial labels, float32"
_UNCHECKED = "packed", "Packed, with unknown classes, float32"
_PADDED = "packed", "A padded batch, and a user's function"
_CONTRACT = "bag_models", "check_bag_model: label sets"
_PREDICTED = "predictions", "Probabilities, under vmap"
_PREDICTED_32 = "predictions", "Probabilities, under vmap, float32"
_IN_NUMPY = "predictions", "Probabilities of ragged bags"
_RAGGED = "predictions", "Ragged bags with labels, float32"
_SOLE_LABEL = "predictions", "A bag's only label, float32"
_OTHER_SETS = "predictions", "Any other set of classes"
_OTHER_LABELS = "predictions", "The likelihood with any other set, float32"
_SIZE_NEUTRAL = "predictions", "A size-neutral prior, float32"
_LARGER = "predictions", "Bags larger than in training, float32"
_BEST = "assignments", "most_likely_labels"
_DRAWS = "assignments", "sample_labels, float32"
_PROPAGATION = "assignments", "Belief propagation with one label, float32"
_PER_CLASS = "per_class", "Noisy-OR with imperfect labels"
_SOFT_MAXIMA = "per_class", "The soft maxima"
_ATTENTION = "per_class", "Attention"


def _scaled(
    check: tuple[str, str], right: str, factor: str = ""
) -> tuple[tuple[str, str], str, str]:
    """`factor`, or all of `right`, times 1.001."""
    return check, right, right.replace(factor or right, f"(1.001 * ({factor or right}))", 1)


_BY_FILE = {
    "likelihood/exact/inclusion_exclusion.py": [
        _scaled(_MANY_BAGS, "jnp.log1p(by_bag[0])"),
        _scaled(_MANY_BAGS_32, "(1 / total)"),
        _scaled(_MANY_LABELS, "more[0]"),
        (_MANY_BAGS_32, "error < _LARGEST_ERROR * total", "error < jnp.inf"),
    ],
    "likelihood/exact/dispatch.py": [
        _scaled(_SMALL, "cover(log_q, used,", "log_q"),
        _scaled(_MANY_BAGS, "log_q[..., chosen]"),
        (_MANY_BAGS, "pending.at[chosen].set(0, **APART)", "0 * pending"),
        (_LONE_BAG, "lambda: solve(only)", "lambda: results"),
        _scaled(_ONE_LABEL, "jnp.where(used > 0, log_any, 0)"),
        _scaled(_ONE_LABEL, "jnp.exp(log_taken)"),
    ],
    "likelihood/exact/in_lanes.py": [
        _scaled(_PACKED, "jnp.log(cover)"),
        (_PACKED, "total(backward, row, after), certain(row[-1:])", "after, certain(row[-1:])"),
        _scaled(_SIX_LABELS, "_at(table, self.subset))", "_at(table, self.subset)"),
        (_UNDERFLOW, "log_cover < least_safe", "log_cover < -np.inf"),
        _scaled(_UNDERFLOW, "logmath.softmax(joint, 0)"),
        (_TWICE, "primals, tangents)[1]", "primals, (2 * tangents[0], *tangents[1:]))[1]"),
        _scaled(_PACKED, "changes(posterior,", "posterior"),
    ],
    "likelihood/one_class.py": [
        _scaled(_ONE_CLASS, "log_totals.sum(1)"),
        (_ONE_CLASS, "jnp.where(sets.T, 0, all_novel)", "jnp.where(sets.T, all_novel, 0)"),
    ],
    "likelihood/members.py": [
        (_NO_LANES, "jnp.where(is_real, index, beyond)", "jnp.where(is_real, index, 0 * beyond)"),
        _scaled(_PACKED, "(gradient * tangent).sum(1)"),
    ],
    "likelihood/branching.py": [
        (_PREDICTED_32, "(any_across_vmap(flags), False)", "(any_across_vmap(flags[1]), False)"),
    ],
    "likelihood/exact/scaled_recursion.py": [
        (_SMALL, "arrive - leave * table", "arrive"),
        _scaled(_SMALL, "jnp.log(jnp.where(is_safe, result, 1))"),
        _scaled(_POSTERIOR, "row[1 : k + 2] * staying"),
        _scaled(_LONE_BAG, "total = kept + change", "change"),
        (_LONE_BAG, "after = turn(end)", "after = end"),
        (_MANY_LABELS, "functools.reduce(jnp.add, terms)", "next(terms)"),
        (_LONG_BAGS, "constant_values=-jnp.inf", "constant_values=-9.0"),
        (_DRAWS, "rows.swapaxes(0, 1), after", "rows.swapaxes(0, 1), jnp.sqrt(after)"),
    ],
    "likelihood/exact/pieces.py": [_scaled(_LONG_BAGS, "scales[:, None, None]")],
    "likelihood/exact/forward_backward.py": [
        (_MANY_LABELS, "all_messages(forward, kept,", "all_messages(forward, start,"),
    ],
    "likelihood/exact/scaling.py": [_scaled(_SMALL, "dual + log_total")],
    "likelihood/exact/subsets.py": [
        (
            _MANY_LABELS,
            "else jnp.arange",
            "else lambda n, dtype: jnp.arange(n, dtype=dtype) % 256",
        ),
    ],
    "likelihood/slots.py": [
        (_SMALL, "jnp.where(mask, log_s, 0).sum(0)", "log_s.sum(0)"),
        _scaled(_SMALL, "odds / total[None]"),
        _scaled(_LONE_BAG, "jnp.log1p(excess)"),
        _scaled(_LONG_BAGS, "0.5, self.log_s,", "self.log_s"),
    ],
    "likelihood/logmath.py": [(_MANY_BAGS, "else x.sum(0)", "else x[:32].sum(0)")],
    "likelihood/rules.py": [
        _scaled(_MANY_BAGS, "_solve(problem, method, False).value"),
        _scaled(_SMALL, "return result.value,", "result.value"),
        (_MANY_BAGS, "by_logits + novel_count * tangent.log_novel_weight", "by_logits"),
        _scaled(_HESSIAN, "result.value), by_slot)", "by_slot"),
        (
            _SECOND_ORDER,
            "change._replace(value=_value_tangent(result, primals[0], tangents[0]))",
            "change",
        ),
        _scaled(_CONTRACT, "jnp.moveaxis(part.reshape(*part.shape[:-1], size, bags), -2, 0)"),
    ],
    "likelihood/narrowing.py": [(_NO_LANES, "jnp.zeros(bags, log_p", "jnp.ones(bags, log_p")],
    "likelihood/label_set.py": [(_NO_NOVEL, "result - (result > 0).astype(jnp.int32)", "result")],
    "likelihood/imperfect.py": [
        (_UNKNOWN, "listed + free + added", "listed + added"),
        (_ALLOWED, "jnp.where(self._is_allowed(), logmath", "jnp.where(True, logmath"),
        (_MISSED, "log_sum + jnp.log1p(-excess)", "log_sum"),
        (_DRAWS, "draw(keys[2], bags.of_free(log_p))", "_argmax(bags.of_free(log_p))"),
    ],
    "likelihood/missed.py": [(_MISSED, "odds * (count + 1)", "odds * count")],
    "likelihood/contexts.py": [
        _scaled(_CONTEXTS, "log_s = jnp.log(s)", "jnp.log(s)"),
        _scaled(_PREDICTED, "jnp.log1p(-outside)"),
        _scaled(_PREDICTED, "lax.map(log_s, _columns(sets)).T"),
        (_SECOND_ORDER, "primals, tangents)[1]", "primals, (0 * tangents[0], *tangents[1:]))[1]"),
        (
            _CONTEXTS,
            "by_rows + (context_probabilities * by_contexts.log_weights).sum(1)",
            "by_rows",
        ),
    ],
    "likelihood/decoding.py": [
        (_BEST, "(row + rest).argmax(0)", "row.argmax(0)"),
        (_DRAWS, "jax.random.fold_in(key, position)", "key"),
    ],
    "likelihood/propagation.py": [_scaled(_PROPAGATION, "graph.bethe(log_messages)")],
    "likelihood/unlabelled.py": [
        (
            _PREDICTED,
            "jnp.where(mask[..., None], jnp.where(undefined",
            "jnp.where(True, jnp.where(undefined",
        ),
    ],
    "likelihood/on_host.py": [
        (_IN_NUMPY, " + family.log_weights", ""),
        _scaled(_OTHER_SETS, "by_size[sets.sum(1)]"),
    ],
    "likelihood/models/other_sets.py": [
        (_OTHER_LABELS, "b=weights", "b=weights[:, ::-1]"),
    ],
    "likelihood/binary.py": [
        _scaled(_NOISY_OR, "jax.nn.softplus(scores + lift[..., None])"),
        _scaled(_WEIGHTS, "odds.log_negative - odds.log_positive"),
        _scaled(_SOFT_MAXIMA, "_log_soft_minimum(log_x, mask)"),
        _scaled(_SOFT_MAXIMA, "_log_mean(log_expm1, mask)"),
    ],
    "likelihood/per_class.py": [
        (_PER_CLASS, "jnp.where(unknown, odds.log_positive, checked)", "checked"),
    ],
    "likelihood/one_of_k.py": [(_ONE_OF_K, "jnp.where(labels, alone, -jnp.inf)", "alone")],
    "likelihood/models/label_set.py": [
        (_TWO_BLOCKS, "value + log_weight_of(labels, flat)", "value"),
        (_PARTIAL, "blocks[0].unknown is None", "True"),
        _scaled(_PACKED, "jnp.asarray(novel_weight, log_p.dtype)"),
        (_UNCHECKED, "blocks, members, 1.0)", "blocks, members, self.novel_weight)"),
        _scaled(_SOLE_LABEL, "logits[..., 1:] - logits[..., :1]"),
    ],
    "likelihood/models/size_neutral.py": [
        _scaled(_SIZE_NEUTRAL, "sizes.clip(smallest, largest) / usual"),
    ],
    "likelihood/models/larger.py": [_scaled(_LARGER, "bags.sizes / largest")],
    "likelihood/models/per_class.py": [(_PER_CLASS, "value + log_known", "value")],
    "likelihood/models/attention.py": [(_ATTENTION, ", where=real)", ")")],
    "likelihood/models/functions.py": [
        (_PADDED, "block.labels, block.mask,", "block.labels, block.mask | True,"),
    ],
    "likelihood/models/protocol.py": [
        (_PARTIAL, "allowed[..., -logits.shape[-1] :]", "allowed | True"),
    ],
    "likelihood/models/ragged.py": [_scaled(_RAGGED, "values[block.mask]")],
    "training/objective.py": [_scaled(_PACKED, "weight.sum()")],
}

FAULTS = [Fault(file, *check, *texts) for file, rows in _BY_FILE.items() for check, *texts in rows]
