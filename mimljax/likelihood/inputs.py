"""Checks on what users pass to the bag models, and the static bound on label sets."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mimljax.bags.screening import refuse_large_label_set
from mimljax.likelihood.contexts import Contexts

_MAX_ASSUMED_LABELS = 8


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def as_float(values: ArrayLike, name: str, axes: tuple[str, ...]) -> Array:
    """Keep float32 and float64; compute anything narrower in float32."""
    array = jnp.asarray(values)
    if array.ndim < len(axes):
        raise ValueError(f"{name} must have shape [..., {', '.join(axes)}], not {array.shape}.")
    if jnp.iscomplexobj(array):
        raise TypeError(f"{name} must be real, not {array.dtype}.")
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def as_flags(values: ArrayLike, name: str) -> Array | np.ndarray:
    """Booleans. Concrete values stay on the host, where they can be read under `jit`."""
    array = jnp.asarray(values) if is_traced(values) else np.asarray(values)
    if array.dtype == bool:
        return array
    if isinstance(array, np.ndarray) and np.isin(array, (0, 1)).all():
        return array.astype(bool)
    if name == "labels" and isinstance(array, np.ndarray) and (array != array).any():
        raise TypeError(
            "labels must be boolean, but holds NaN. Give `labels == 1`, and mark the labels that "
            "nobody checked with `unknown=isnan(labels)`."
        )
    raise TypeError(
        f"{name} must be boolean, not {array.dtype}. Compare first, as in `{name} > 0`."
    )


def as_mask(mask: ArrayLike | None, shape: tuple[int, ...], owner: str) -> Array | np.ndarray:
    if mask is None:
        return np.ones(shape, bool)
    flags = as_flags(mask, "mask")
    if flags.shape != shape:
        raise ValueError(f"mask has shape {flags.shape}, but {owner} need a mask of shape {shape}.")
    return flags


def flags_like(flags: ArrayLike | None, name: str, shape: tuple[int, ...], owner: str) -> Any:
    if flags is None:
        return None
    array = as_flags(flags, name)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}. Give it the shape of {owner}, {shape}.")
    return array


def as_miss_rate(miss_rate: ArrayLike | None, dtype: Any) -> Array | None:
    """None for a rate that is known to be 0, so that it costs nothing."""
    if miss_rate is None or not check_miss_rate(miss_rate):
        return None
    return jnp.asarray(miss_rate, dtype)


def check_miss_rate(miss_rate: Any) -> bool:
    """Raise at a bad miss rate. Returns whether it may be above 0."""
    if is_traced(miss_rate) and not np.ndim(miss_rate):
        return True
    rate = np.asarray(None if is_traced(miss_rate) else miss_rate)
    if rate.ndim or rate.dtype.kind not in "iuf" or not 0 <= rate < 1:
        raise ValueError(f"miss_rate must be one number from 0 to below 1, not {miss_rate!r}.")
    return bool(rate > 0)


def as_contexts(contexts: Any, labels: tuple[int, ...], dtype: Any) -> Contexts | None:
    """The checked contexts, with weights for each bag. `labels` is the shape of the labels."""
    if contexts is None:
        return None
    if not isinstance(contexts, Contexts):
        raise TypeError(
            f"contexts is a {type(contexts).__name__}. Give mimljax.Contexts(sets, log_weights)."
        )
    sets, weights = as_flags(contexts.sets, "contexts.sets"), contexts.log_weights
    if sets.ndim != 2 or sets.shape[1] != labels[-1] or not len(sets):
        raise ValueError(
            f"contexts.sets has shape {sets.shape}, but needs a row for each context, at least "
            f"one, and a column for each of the {labels[-1]} known classes."
        )
    shape = (*labels[:-1], len(sets))
    weights = jnp.asarray(weights) if is_traced(weights) else np.asarray(weights)
    given = (1,) * (len(shape) - weights.ndim) + weights.shape
    fits = len(given) == len(shape) and all(a in (1, b) for a, b in zip(given, shape, strict=True))
    if not fits or weights.shape[-1:] != shape[-1:]:
        by_bag = f", or {shape} for each bag its own" if len(shape) > 1 else ""
        raise ValueError(
            f"contexts.log_weights has shape {weights.shape}. Give it the shape {shape[-1:]}"
            f"{by_bag}."
        )
    if isinstance(weights, np.ndarray) and not (weights < np.inf).all():
        raise ValueError("contexts.log_weights holds NaN or +inf. Give finite numbers, or -inf.")
    return Contexts(sets, jnp.broadcast_to(jnp.asarray(weights, dtype), shape))


def label_bound(labels: Array | np.ndarray, size: int, max_labels: int | None, exact: bool) -> int:
    """How many label slots the recursion needs. A bag cannot have more labels than instances."""
    useful = min(labels.shape[-1], size)
    if max_labels is not None and not (
        isinstance(max_labels, numbers.Integral) and max_labels >= 0
    ):
        raise ValueError(
            f"max_labels must be a Python integer of at least 0, not {max_labels!r}. "
            "Under jit, make it a static argument."
        )
    if isinstance(labels, np.ndarray):
        counts = labels.sum(-1)
        if max_labels is None:
            max_labels = int(np.max(counts, where=counts <= size, initial=0))
        elif np.any(counts > max_labels):
            bag = tuple(int(i) for i in np.unravel_index(np.argmax(counts), counts.shape))
            raise ValueError(
                f"The bag{f' at index {bag}' if bag else ''} has {counts.max()} labels, but "
                f"max_labels is {max_labels}. Raise max_labels, or leave it out."
            )
    elif max_labels is None:
        if exact and useful > _MAX_ASSUMED_LABELS:
            raise ValueError(
                f"labels is traced, so its largest label set cannot be read, and allowing for "
                f"{useful} labels would cost 2^{useful} for every bag. Pass max_labels, the most "
                "labels that any bag has."
            )
        max_labels = useful
    bound = min(int(max_labels), useful)
    if exact:
        refuse_large_label_set(bound, size)
    return bound


def check_novel_weight(novel_weight: ArrayLike) -> None:
    if np.ndim(novel_weight) != 0 or not (
        is_traced(novel_weight) or 0 < float(np.asarray(novel_weight)) < math.inf
    ):
        raise ValueError(f"novel_weight must be one positive number, not {novel_weight!r}.")


def checked_inputs(
    logits: ArrayLike, labels: ArrayLike, mask: ArrayLike | None, novel: bool = False
) -> tuple[Array, Array | np.ndarray, Array | np.ndarray]:
    logits = as_float(logits, "logits", ("n", "C+1" if novel else "C"))
    flags = as_flags(labels, "labels")
    expected = (*logits.shape[:-2], logits.shape[-1] - novel)
    if flags.shape != expected:
        rule = "column 0 is the novel class" if novel else "there is no novel column"
        raise ValueError(
            f"labels has shape {flags.shape}, but logits of shape {logits.shape} need labels of "
            f"shape {expected}: {rule} (novel={novel})."
        )
    if expected[-1] < 1:
        raise ValueError(f"logits of shape {logits.shape} have no column for a known class.")
    return logits, flags, as_mask(mask, logits.shape[:-1], f"logits of shape {logits.shape}")
