"""Our own bag models, through the check that users run on theirs.

It says only whether a model passed, so the error is 0 or 1. Twin: another model's definition.
"""

import functools
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

import mimljax
from proofs.harness import Check, Sides

_CLASSES, _SIZES, _DRAWS = 2, (1, 3), 3


def label_set(logits: Array, labels: Array, hidden: Array) -> Array:
    """Each instance takes one column, and the bag has the known classes among them."""
    log_p = jax.nn.log_softmax(logits)[jnp.arange(len(hidden)), hidden].sum()
    shown = (hidden[:, None] == jnp.arange(1, len(labels) + 1)).any(0)
    return jnp.where((shown == labels).all(), log_p, -jnp.inf)


def _any_classes(logits: Array, hidden: Array) -> tuple[Array, Array]:
    """Bit c of `hidden` says if the instance has class c, whose log-odds are in column c."""
    has = hidden[:, None] >> jnp.arange(_CLASSES) & 1 == 1
    scores = logits[:, :_CLASSES]
    return jax.nn.log_sigmoid(jnp.where(has, scores, -scores)).sum(), has.any(0)


def noisy_or(logits: Array, labels: Array, hidden: Array) -> Array:
    log_p, shown = _any_classes(logits, hidden)
    return jnp.where((shown == labels).all(), log_p, -jnp.inf)


def one_of_k(logits: Array, labels: Array, hidden: Array) -> Array:
    log_p, shown = _any_classes(logits, hidden)
    return jnp.where((shown.sum() == labels.any()) & (shown <= labels).all(), log_p, -jnp.inf)


def _on_scores(bag_model: Callable[..., Array]) -> Callable[..., Array]:
    """There is a column for each hidden state, and the model reads one for each class."""
    return lambda logits, labels, mask: bag_model(logits[..., :_CLASSES], labels, mask)


def _failure(bag_model: Callable[..., Array], log_joint: Callable[..., Array], **options) -> str:
    options |= {"classes": _CLASSES, "sizes": _SIZES, "draws": _DRAWS, "tolerance": 1e-13}
    try:
        mimljax.testing.check_bag_model(bag_model, log_joint, **options)
    except AssertionError as error:
        return str(error)
    return ""


def _sides(bag_model: Callable[..., Array], definitions: tuple, **options) -> Sides:
    right, twin = (_failure(bag_model, log_joint, **options) for log_joint in definitions)
    if right:
        print(right, file=sys.stderr)
    return Sides(False, bool(right), bool(twin), len(_SIZES) * (_DRAWS + 1) * 2**_CLASSES)


OURS = [
    Check(
        f"check_bag_model: {name}",
        "Enumeration",
        lambda definitions=definitions: [definitions],
        functools.partial(_sides, bag_model, **options),
    )
    for name, bag_model, definitions, options in [
        ("label sets", mimljax.log_likelihood, (label_set, noisy_or), {}),
        (
            "noisy-OR",
            _on_scores(mimljax.per_class_log_likelihood),
            (noisy_or, one_of_k),
            {"columns": 2**_CLASSES},
        ),
        (
            "one of K",
            _on_scores(mimljax.one_of_k_log_likelihood),
            (one_of_k, noisy_or),
            {"columns": 2**_CLASSES, "normalised": False},
        ),
    ]
]
