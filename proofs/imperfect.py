"""Contexts, and unknown, known and missed labels, against the story that defines them.

The witness lists every context and every assignment, draws one pair, and has a labeller report on
it. It never forms W, Z or a cover. Each keyword is checked alone, and then all of them together.
"""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import mimljax
from proofs.harness import Check, Sides, check

_SIZE, _CLASSES, _CONTEXTS, _BAGS = 4, 3, 4, 24
_KEYWORDS = ("unknown", "allowed", "miss_rate", "contexts")


class Bag(NamedTuple):
    """With a leading axis, a batch. A keyword that is not in use holds its harmless value."""

    logits: Any
    labels: Any
    mask: Any
    unknown: Any
    allowed: Any
    miss_rate: Any
    sets: Any
    log_weights: Any


def _slips(keyword: str = "") -> dict[str, bool]:
    """A wrong twin makes the likeliest mistake about one keyword."""
    return {name: name == keyword for name in _KEYWORDS}


def _joint(bag: Bag, slip: dict[str, Any]) -> tuple[Array, Array, Array]:
    """Each assignment's indicators, its chance, and the chance of all that is reported of it."""
    columns = bag.logits.shape[1]
    table = np.eye(columns)[list(itertools.product(range(columns), repeat=_SIZE))]
    takes = jnp.asarray(table) * bag.mask[:, None]
    shown = takes.max(1)[:, -_CLASSES:] > 0
    p = jax.nn.softmax(bag.logits)
    p = jnp.where(slip["allowed"], jax.nn.softmax(bag.logits, where=bag.allowed), p)
    # A padded row takes each label equally, so that it sums out.
    independent = (table * jnp.where(bag.mask[:, None], p, 1 / columns)).sum(2).prod(1)
    available = bag.sets | bag.unknown
    fits = (available[None] | ~shown[:, None]).all(2)
    weights = independent * (fits * jnp.exp(bag.log_weights)).sum(1)
    prior = weights / jnp.where(slip["contexts"], jnp.exp(bag.log_weights).sum(), weights.sum())

    checked = shown & (slip["unknown"] | ~bag.unknown)
    odds = bag.miss_rate / (1 - bag.miss_rate)
    left_out, invented = (checked & ~bag.labels).sum(1), (bag.labels & ~checked).any(1)
    report = jnp.where(invented | (left_out > 1), 0, jnp.where(left_out == 1, odds, 1))
    report /= jnp.where(slip["miss_rate"], 1, 1 + odds * checked.sum(1))
    return takes, prior, prior * report * ~(takes * ~bag.allowed).any((1, 2))


def _enumerated(bag: Bag, slip: dict[str, Any]) -> dict[str, Array]:
    def value(logits: Array, miss_rate: Array, log_weights: Array) -> Array:
        own = bag._replace(logits=logits, miss_rate=miss_rate, log_weights=log_weights)
        return jnp.log(_joint(own, slip)[2].sum())

    takes, prior, joint = _joint(bag, slip)
    point = bag.logits, bag.miss_rate, bag.log_weights
    gradients = jax.grad(value, (0, 1, 2))(*point)
    return {
        "value": value(*point),
        "posterior": jnp.tensordot(joint, takes, 1) / joint.sum(),
        "best": jnp.where(bag.mask, takes[joint.argmax()].argmax(1), -1),
        "hessian": jax.hessian(value)(*point),
        "instances": jnp.tensordot(prior, takes, 1),
        "labels": prior @ takes.max(1)[:, -_CLASSES:],
    } | dict(zip(("logits", "miss_rate", "contexts"), gradients, strict=True))


_witness = jax.jit(jax.vmap(_enumerated, (0, None)))
_chances = jax.jit(jax.vmap(lambda bag: _joint(bag, _slips())[2].sum()))


def _batch(keywords: tuple[str, ...], novel: bool) -> Bag:
    """Possible bags of every size, with the keywords that are named drawn at random."""
    rng, many, columns = np.random.default_rng(0), 20 * _BAGS, _CLASSES + novel

    def flags(name: str, chance: float, *shape: int) -> np.ndarray:
        return (rng.random((many, *shape)) < chance) & (name in keywords)

    unknown, forbidden = flags("unknown", 0.3, _CLASSES), flags("allowed", 0.3, _SIZE, columns)
    sets = ~flags("contexts", 0.45, _CONTEXTS, _CLASSES)[:1].repeat(many, 0)
    bags = Bag(
        1.5 * rng.normal(size=(many, _SIZE, columns)),
        (rng.random((many, _CLASSES)) < 0.45) & ~unknown,
        np.arange(_SIZE) < rng.integers(1, _SIZE + 1, (many, 1)),
        unknown,
        ~forbidden,
        np.full(many, 0.2 * ("miss_rate" in keywords)),
        sets,
        rng.normal(size=(many, _CONTEXTS)),
    )
    chosen = np.flatnonzero(np.asarray(_chances(bags)) > 0)[:_BAGS]
    return Bag(*(part[chosen] for part in bags))


def _options(bags: Bag, keywords: tuple[str, ...]) -> dict[str, Any]:
    """The library's keywords, for one bag or a batch."""
    contexts = mimljax.Contexts(bags.sets.reshape(-1, _CONTEXTS, _CLASSES)[0], bags.log_weights)
    given = bags._asdict() | {"miss_rate": bags.miss_rate.ravel()[0], "contexts": contexts}
    novel = bags.logits.shape[-1] > _CLASSES
    return {name: given[name] for name in keywords} | {"novel": novel}


def _call(function: Any, bag: Bag, keywords: tuple[str, ...]) -> Array:
    logits = jnp.where(bag.mask[..., None], bag.logits, jnp.nan)
    return function(logits, bag.labels, bag.mask, max_labels=_CLASSES, **_options(bag, keywords))


@functools.partial(jax.jit, static_argnums=1)
def _library(bags: Bag, keywords: tuple[str, ...]) -> dict[str, Array]:
    def value(logits: Array, miss_rate: Array, log_weights: Array, bag: Bag) -> Array:
        own = bag._replace(logits=logits, miss_rate=miss_rate, log_weights=log_weights)
        return _call(mimljax.log_likelihood, own, keywords)

    point = bags.logits, bags.miss_rate, bags.log_weights, bags
    total, gradients = jax.vmap(jax.value_and_grad(value, (0, 1, 2)))(*point)
    by_name = dict(zip(("logits", "miss_rate", "contexts"), gradients, strict=True))
    found = {
        "value": total,
        "posterior": _call(mimljax.posterior, bags, keywords),
        "best": _call(mimljax.most_likely_labels, bags, keywords),
    } | {name: part for name, part in by_name.items() if name in ("logits", *keywords)}
    return found | ({"hessian": jax.vmap(jax.hessian(value))(*point)} if len(keywords) > 1 else {})


def _against_enumeration(keywords: tuple[str, ...], novel: bool, slip: str) -> Sides:
    bags = _batch(keywords, novel)
    found = _library(bags, keywords)
    right, twin = (
        {name: _witness(bags, _slips(own))[name] for name in found} for own in ("", slip)
    )
    return Sides(right, found, twin)


_NAMES = ("Unknown classes", "Allowed labels", "A missed label", "Contexts")
alone = [
    Check(
        f"{name}, by the library",
        "Enumeration",
        lambda keyword=keyword: [((keyword,), True, keyword)],
        lambda case: _against_enumeration(*case),
    )
    for name, keyword in zip(_NAMES, _KEYWORDS, strict=True)
]


@check("All four together, with the Hessian", "Enumeration", lambda: (True, False))
def together(novel: bool) -> Sides:
    return _against_enumeration(_KEYWORDS, novel, "miss_rate")


@check("Probabilities under contexts", "Enumeration", lambda: (True, False))
def without_labels(novel: bool) -> Sides:
    """The twin leaves the contexts out."""
    bags = _batch(("contexts",), novel)
    logits = jnp.where(bags.mask[..., None], bags.logits, jnp.nan)
    found, twin = (
        [
            function(logits, bags.mask, **_options(bags, keywords))
            for function in (mimljax.instance_probabilities, mimljax.label_probabilities)
        ]
        for keywords in (("contexts",), ())
    )
    right = _witness(bags, _slips())
    return Sides([right["instances"], right["labels"]], found, twin)


@check("Every report that can be made sums to 1", "Normalised", lambda: (True,))
def normalised(novel: bool) -> Sides:
    """The twin leaves out the report of no labels."""
    keywords = ("unknown", "miss_rate", "contexts")
    bags = _batch(keywords, novel)
    reports = np.array(list(itertools.product([False, True], repeat=_CLASSES)))
    every = jax.vmap(lambda own: _call(mimljax.log_likelihood, bags._replace(labels=own), keywords))
    labels = np.broadcast_to(reports[:, None], (len(reports), *bags.labels.shape))
    chances = jnp.exp(every(labels)) * ~(labels & bags.unknown).any(2)
    return Sides(np.ones(_BAGS), chances.sum(0), chances[1:].sum(0))
