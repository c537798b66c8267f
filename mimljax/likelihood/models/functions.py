"""Users' functions as bag models."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags import Block
from mimljax.bags.screening import Limits
from mimljax.likelihood import inputs, label_set
from mimljax.likelihood.contexts import Contexts
from mimljax.likelihood.models.label_set import LabelSet, approximating
from mimljax.likelihood.models.protocol import STATIC, Function, Likelihood, allowed_in, padded


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FromFunction(Likelihood):
    """A function of `(logits, labels, mask)`. If it takes `max_labels`, it is given the bound."""

    function: Function = dataclasses.field(metadata=STATIC)

    @property
    def limits(self) -> Limits:
        parameter = inspect.signature(self.function).parameters.get("max_labels")
        return Limits(parameter is not None and parameter.default in (None, parameter.empty))

    def _imperfect(self, logits: Array, block: Block) -> dict[str, Any]:
        given = {"unknown": block.unknown, "allowed": allowed_in(logits, block)}
        needed = {name: flags for name, flags in given.items() if flags is not None}
        for name in sorted(needed.keys() - inspect.signature(self.function).parameters.keys()):
            what = "unknown labels" if name == "unknown" else "known instances"
            raise ValueError(
                f"These bags have {what}, but bag_model takes no keyword {name!r}. Give it one, as "
                "log_likelihood has, or use one of the classifiers."
            )
        return needed

    def log_likelihoods(self, logits: Array, blocks: Sequence[Block]) -> list[Array]:
        def of(block: Block) -> Array:
            options = {"max_labels": block.max_labels} if self.limits.bounds_labels else {}
            options |= self._imperfect(logits, block)
            result = self.function(padded(logits, block), block.labels, block.mask, **options)
            if jnp.shape(result) != block.labels.shape[:-1]:
                raise ValueError(
                    f"bag_model returned shape {jnp.shape(result)} for labels of shape "
                    f"{block.labels.shape}. It must return one log-likelihood for each bag."
                )
            return result

        return [of(block) for block in blocks]


def _for_any_bag(contexts: Contexts) -> Contexts:
    if not isinstance(contexts, Contexts) or np.ndim(contexts.log_weights) != 1:
        raise ValueError(
            "Training takes the bags in batches of its own, so contexts must be a mimljax.Contexts "
            "with one row of log_weights, which all the bags share."
        )
    if not inputs.is_traced(contexts):
        contexts = Contexts(*map(np.asarray, contexts))
    shape = np.shape(contexts.sets)[-1:] or (0,)
    inputs.as_contexts(contexts, shape, jnp.float32)
    return contexts._replace(sets=inputs.as_flags(contexts.sets, "contexts.sets"))


def _as_label_set(options: dict[str, Any]) -> LabelSet:
    """From the keywords of `log_likelihood`."""
    method = options.get("method", "exact")
    label_set.check_method(method)
    novel_weight = options.get("novel_weight", 1.0)
    inputs.check_novel_weight(novel_weight)
    miss_rate, contexts = options.get("miss_rate", 0.0), options.get("contexts")
    return LabelSet(
        novel=bool(options.get("novel", True)),
        novel_weight=novel_weight,
        approximate_above=-1 if method == "bp" else None,
        miss_rate=miss_rate if inputs.check_miss_rate(miss_rate) else None,
        contexts=None if contexts is None else _for_any_bag(contexts),
    )


def as_likelihood(function: Function | None, approximate_above: int | None = None) -> Likelihood:
    """The one place where a user's function becomes a bag model.

    `log_likelihood`, with any options, becomes `LabelSet`, which knows its impossible bags.
    """
    bare: Any = label_set.log_likelihood if function is None else function
    if not callable(bare):
        raise ValueError(
            f"bag_model is {bare!r}. Give a function of (logits, labels, mask), such as "
            "mimljax.per_class_log_likelihood."
        )
    arguments, options, whole = (), {}, bare
    if isinstance(bare, functools.partial):
        bare, arguments, options = bare.func, bare.args, bare.keywords
    try:
        inspect.signature(bare).bind_partial(*arguments, "logits", "labels", "mask", **options)
    except TypeError as error:
        raise ValueError(
            f"bag_model cannot be called with (logits, labels, mask): {error}. Check its "
            f"arguments, which are {', '.join(inspect.signature(bare).parameters)}."
        ) from None
    fixed = [name for name in ("unknown", "allowed") if options.get(name) is not None]
    if fixed:
        raise ValueError(
            f"bag_model has {fixed[0]} fixed, but training takes the bags in batches of its own. "
            "Give it with the bags: as NaN in their labels, or as known= in Bags.from_list."
        )
    is_ours = bare is label_set.log_likelihood and not arguments
    model = _as_label_set(options) if is_ours else FromFunction(whole)
    return approximating(model, approximate_above)
