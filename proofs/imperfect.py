"""Contexts, and unknown, known and missed labels, against the story that defines them.

The witness lists every context and every assignment, draws one pair, and has a labeller report on
it. It never forms W, Z or a cover. Each keyword is checked with and without the others.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import mimljax
from proofs.harness import Check, Sides, check

_SIZE, _CLASSES, _CONTEXTS, _BAGS = 4, 3, 4, 24
KEYWORDS = ("unknown", "allowed", "miss_rate", "contexts")
_TABLE = np.eye(_CLASSES + 1)[list(itertools.product(range(_CLASSES + 1), repeat=_SIZE))]
# Its exponential is 0, which is how the witness does without a novel class.
_NEVER = -1000.0


class Point(NamedTuple):
    """What the likelihood of a batch has derivatives by."""

    logits: Any
    miss_rate: Any
    contexts: Any
    """Their log weights."""


class Bags(NamedTuple):
    """A keyword that is not in use holds its harmless value."""

    labels: Any
    mask: Any
    unknown: Any
    allowed: Any
    sets: Any


class _Story(NamedTuple):
    """What is so of each bag and assignment, whatever the logits."""

    takes: np.ndarray
    shown: np.ndarray
    fits: np.ndarray
    """For each context."""
    checked: np.ndarray
    left_out: np.ndarray
    conflicts: np.ndarray

    @classmethod
    def of(cls, bags: Bags) -> "_Story":
        def anywhere(flags: np.ndarray) -> np.ndarray:
            return np.tensordot(flags, _TABLE, ((1, 2), (1, 2))) > 0

        takes, real = _TABLE * bags.mask[:, None, :, None], bags.mask[..., None]
        shown = np.stack([anywhere(real & own) for own in np.eye(_CLASSES + 1, dtype=bool)[1:]], 2)
        labels = bags.labels[:, None]
        available = bags.sets | bags.unknown[:, None]
        fits = ~(shown @ ~available.swapaxes(1, 2))
        checked = shown & ~bags.unknown[:, None]
        left_out, invented = (checked & ~labels).sum(2), (labels & ~checked).any(2)
        conflicts = anywhere(real & ~bags.allowed) | invented | (left_out > 1)
        return cls(takes, shown, fits, checked.sum(2), left_out, conflicts)


def _joint(point: Point, story: _Story, xp: Any = jnp) -> tuple[Array, Array]:
    """Each assignment's chance, and the chance of it and of all that is reported of it."""
    p = xp.exp(point.logits) / xp.exp(point.logits).sum(2, keepdims=True)
    # A padded row is a factor of 1 with any label, which the sum of the weights divides out.
    independent = (1 - story.takes.sum(3) + xp.einsum("bhic,bic->bhi", story.takes, p)).prod(2)
    weights = independent * xp.einsum("bhm,bm->bh", story.fits, xp.exp(point.contexts))
    prior = weights / weights.sum(1, keepdims=True)
    odds = point.miss_rate / (1 - point.miss_rate)
    report = xp.where(story.left_out == 1, odds, 1) / (1 + odds * story.checked)
    return prior, prior * report * ~story.conflicts


def _first_order(value: Callable[[Point], Array], point: Point) -> tuple[Array, Point]:
    found, pull_back = jax.vjp(value, point)
    return found, pull_back(np.ones(_BAGS))[0]


def _along(point: Point) -> Point:
    """A random direction, to multiply the Hessian by."""
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda part: rng.normal(size=np.shape(part)), point)


@jax.jit
def _by_autodiff(point: Point, story: _Story) -> Any:
    def value(point: Point) -> Array:
        return jnp.log(_joint(point, story)[1].sum(1))

    return jax.jvp(lambda at: _first_order(value, at), (point,), (_along(point),))


def _witness(point: Point, bags: Bags) -> dict[str, Any]:
    story = _Story.of(bags)
    prior, joint = _joint(point, story, np)
    (value, gradient), curvature = jax.device_get(_by_autodiff(point, story))
    with np.errstate(invalid="ignore"):  # A twin may be impossible.
        posterior = np.einsum("bh,bhic->bic", joint / joint.sum(1, keepdims=True), story.takes)
    return gradient._asdict() | {
        "value": value,
        "posterior": posterior,
        "best": np.where(bags.mask, _TABLE[joint.argmax(1)].argmax(2), -1),
        "hessian": curvature,
        "instances": np.einsum("bh,bhic->bic", prior, story.takes),
        "labels": np.einsum("bh,bhc->bc", prior, story.shown),
    }


def _batch(keywords: tuple[str, ...], novel: bool) -> tuple[Point, Bags]:
    """Possible bags of every size, with the keywords that are named drawn at random."""
    rng, many = np.random.default_rng(0), 4 * _BAGS

    def flags(name: str, chance: float, *shape: int) -> np.ndarray:
        return (rng.random(shape) < chance) & (name in keywords)

    unknown = flags("unknown", 0.3, many, _CLASSES)
    allowed = ~flags("allowed", 0.3, many, _SIZE, _CLASSES + 1)
    sets = ~flags("contexts", 0.45, _CONTEXTS, _CLASSES)
    labels = (rng.random((many, _CLASSES)) < 0.45) & ~unknown
    mask = np.arange(_SIZE) < rng.integers(1, _SIZE + 1, (many, 1))
    logits = 1.5 * rng.normal(size=allowed.shape) + _NEVER * (np.arange(4) == 0) * (not novel)
    rate, weights = np.float64(0.2 * ("miss_rate" in keywords)), rng.normal(size=(many, _CONTEXTS))
    story = _Story.of(Bags(labels, mask, unknown, allowed, sets))
    kept = np.flatnonzero(_joint(Point(logits, rate, weights), story, np)[1].any(1))[:_BAGS]
    bags = Bags(labels[kept], mask[kept], unknown[kept], allowed[kept], sets)
    return Point(logits[kept], rate, weights[kept]), bags


def _call(name: str, point: Point, bags: Bags, keywords: tuple[str, ...], novel: bool) -> Array:
    """The library's function, with its answer in the witness's columns."""
    columns = slice(1 - novel, None)
    given = {
        "unknown": bags.unknown,
        "allowed": bags.allowed[..., columns],
        "miss_rate": point.miss_rate,
        "contexts": mimljax.Contexts(bags.sets, point.contexts),
    }
    options = {name: given[name] for name in keywords} | {"novel": novel, "mask": bags.mask}
    options |= {} if name.endswith("probabilities") else {"labels": bags.labels}
    logits = jnp.where(bags.mask[..., None], point.logits[..., columns], jnp.nan)
    found = getattr(mimljax, name)(logits, **options)
    if name == "most_likely_labels":
        return jnp.where(found < 0, found, found + 1 - novel)
    return jnp.pad(found, ((0, 0), (0, 0), (1 - novel, 0))) if found.ndim == 3 else found


_FUNCTIONS = {
    "posterior": "posterior",
    "best": "most_likely_labels",
    "instances": "instance_probabilities",
    "labels": "label_probabilities",
}


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _library(
    point: Point, bags: Bags, keywords: tuple[str, ...], novel: bool, asked: tuple[str, ...]
) -> dict[str, Any]:
    call = functools.partial(_call, bags=bags, keywords=keywords, novel=novel)
    found = {name: call(_FUNCTIONS[name], point) for name in asked if name in _FUNCTIONS}
    first_order = functools.partial(_first_order, functools.partial(call, "log_likelihood"))
    if "hessian" in asked:
        (value, gradient), found["hessian"] = jax.jvp(first_order, (point,), (_along(point),))
    elif "gradient" in asked:
        value, gradient = first_order(point)
    else:
        return found
    slopes = {name: getattr(gradient, name) for name in {"logits", *keywords} & {*Point._fields}}
    return found | slopes | {"value": value}


def against_enumeration(keywords: tuple[str, ...], novel: bool, *asked: str) -> Sides:
    """Twin: the witness ignores the last keyword."""
    point, bags = _batch(keywords, novel)
    found = _library(point, bags, keywords, novel, asked)
    ignoring = {
        "unknown": (point, bags._replace(unknown=np.zeros_like(bags.unknown))),
        "allowed": (point, bags._replace(allowed=np.ones_like(bags.allowed))),
        "miss_rate": (point._replace(miss_rate=np.float64(0)), bags),
        "contexts": (point, bags._replace(sets=np.ones_like(bags.sets))),
    }
    right, twin = _witness(point, bags), _witness(*ignoring[keywords[-1]])
    return Sides(found, *({name: side[name] for name in found} for side in (right, twin)), _BAGS)


def as_check(result: str, *cases: tuple[Any, ...]) -> Check:
    return Check(result, "Enumeration", lambda: cases, lambda case: against_enumeration(*case))


WITH_LABELS = ("gradient", "posterior", "best")
BY_KEYWORD = [
    as_check("Unknown classes and allowed labels", (KEYWORDS[:2], True, *WITH_LABELS)),
    as_check("A missed label and contexts", (KEYWORDS[2:], True, *WITH_LABELS)),
    as_check("All four, and no novel class", (KEYWORDS, False, *WITH_LABELS)),
    as_check("All four, with the Hessian", (KEYWORDS, True, "hessian")),
    as_check("Probabilities under contexts", (("contexts",), False, "instances", "labels")),
]


@check("Every report that can be made sums to 1", "Normalised", lambda: [False])
def normalised(novel: bool) -> Sides:
    """The twin leaves out the report of no labels."""
    point, bags = _batch(KEYWORDS, novel)
    bags, chances = bags._replace(allowed=np.ones_like(bags.allowed)), []
    for report in itertools.product([False, True], repeat=_CLASSES):
        own = bags._replace(labels=np.tile(report, (_BAGS, 1)))
        value = _library(point, own, KEYWORDS, novel, WITH_LABELS)["value"]
        chances.append(np.exp(np.asarray(value)) * ~(own.labels & bags.unknown).any(1))
    return Sides(np.ones(_BAGS), sum(chances), sum(chances[1:]), _BAGS)
