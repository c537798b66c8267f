"""Our own bag models, through the check that users run on theirs.

It says only whether a model passed, so the error is 0 or 1. Twin: a coin toss for each class.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import mimljax
from proofs.harness import Check, Sides

_CLASSES, _DRAWS = 2, 3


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


def _coin_toss(logits: Array, labels: Array, mask: Array) -> float:
    return -_CLASSES * math.log(2)


def _check(name: str, bag_model: Callable[..., Array], log_joint: Any, **options: Any) -> Check:
    options |= {"classes": _CLASSES, "draws": _DRAWS, "tolerance": 1e-13}

    def failure(bag_model: Callable[..., Array]) -> str:
        try:
            mimljax.testing.check_bag_model(bag_model, log_joint, **options)
        except AssertionError as error:
            return str(error)
        return ""

    def sides(bag_model: Callable[..., Array]) -> Sides:
        if message := failure(bag_model):
            print(message, file=sys.stderr)
        bags = len(options["sizes"]) * (_DRAWS + 1) * 2**_CLASSES
        return Sides(False, bool(message), bool(failure(_coin_toss)), bags)

    return Check(f"check_bag_model: {name}", "Enumeration", lambda: [bag_model], sides)


_ANY_CLASSES = {"columns": 2**_CLASSES, "sizes": [3]}
OURS = [
    _check("label sets", mimljax.log_likelihood, label_set, sizes=[1, 3]),
    _check("noisy-OR", _on_scores(mimljax.per_class_log_likelihood), noisy_or, **_ANY_CLASSES),
    _check(
        "one of K",
        _on_scores(mimljax.one_of_k_log_likelihood),
        one_of_k,
        normalised=False,
        **_ANY_CLASSES,
    ),
]
