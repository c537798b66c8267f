"""How many bags each solver answers, counted while the compiled programs run.

A check reaches a solver only through the library's own choice, so a new threshold could leave one
unchecked. The run fails if any count is 0.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax import Array

from mimljax.bags.lanes import Lanes
from mimljax.likelihood import contexts, decoding, narrowing, on_host, one_class, propagation
from mimljax.likelihood.exact import dispatch, in_lanes, pieces
from mimljax.likelihood.members import Members
from mimljax.likelihood.slots import Cover, Slots

_OF_THE_COVER = (
    "The recursion, chosen by shape",
    "Inclusion-exclusion, certified",
    "The recursion, handed over from a batch",
    "The recursion, handed a lone bag",
    "The recursion in pieces (among the above)",
    "One label, in closed form",
)


def _filled(_: Array, members: Members, *rest: Any) -> Array:
    return sum(mask.any(1).sum() for mask in members.masks)


def _dealt(_: Array, lanes: Lanes) -> Array:
    return (lanes.is_first & (lanes.columns[1] > 0)).sum()


# Where each is, and how many bags its arguments hold.
_OTHERS: dict[str, tuple[Any, str, Callable[..., Any]]] = {
    "Belief propagation": (propagation, "cover", lambda _, used: (used > 0).sum()),
    "The best assignment": (decoding, "best", lambda bags, _: bags.mask.any(0).sum()),
    "An exact draw": (decoding, "sample", lambda bags, *_: bags.mask.any(0).sum()),
    "Packed, from flat logits": (
        narrowing,
        "log_likelihood",
        lambda _, b, *__: b.mask.any(1).sum(),
    ),
    "Packed, in lanes": (in_lanes, "_plainly", _dealt),
    "Packed, in lanes and in log space": (in_lanes, "_in_logs", _dealt),
    "Packed, with one class": (one_class, "log_likelihood", lambda _, b, *__: b.mask.any(1).sum()),
    "Contexts, by matrix products": (contexts, "_by_products", _filled),
    "Contexts, in log space": (contexts, "_in_log_space", _filled),
    "Contexts, in NumPy": (on_host, "_chunks", lambda _, offsets, *__: len(offsets) - 1),
}

_counts: Counter[tuple[str, str]] = Counter()


def _add(names: tuple[str, ...], dtype: str, bags: Any) -> None:
    def add(bags: Any) -> None:
        _counts.update({(name, dtype): int(own) for name, own in zip(names, bags, strict=True)})

    jax.debug.callback(add, bags)


def _counting_covers(cover: Callable[[Slots, bool], Cover]) -> Callable[[Slots, bool], Cover]:
    def counted(slots: Slots, with_posterior: bool) -> Cover:
        with (
            mock.patch.object(dispatch, "_retry", wraps=dispatch._retry) as retry,
            mock.patch.object(pieces, "others_cover", wraps=pieces.others_cover) as merge,
        ):
            result = cover(slots, with_posterior)
        # An impossible bag, or one with no label, needs no solver's answer.
        asked = jnp.isfinite(slots.log_inside) & (slots.used > 0)
        is_closed = len(slots.q) == 2
        closed, asked = asked.sum() * is_closed, asked & (not is_closed)
        recursed = (asked & ~retry.call_args.args[1] if retry.called else asked).sum()
        handed, alone = recursed * retry.called, len(asked) == 1
        bags = recursed - handed, asked.sum() - recursed, handed * (not alone), handed * alone
        _add(_OF_THE_COVER, slots.q.dtype.name, jnp.stack([*bags, recursed * merge.called, closed]))
        return result

    return counted


def _counting(name: str, solver: Callable[..., Any], bags: Callable[..., Any]) -> Any:
    def counted(*arguments: Any) -> Any:
        _add((name,), jax.tree.leaves(arguments)[0].dtype.name, [bags(*arguments)])
        return solver(*arguments)

    return counted


@contextlib.contextmanager
def counting() -> Iterator[Counter[tuple[str, str]]]:
    """The counts, by solver and precision. Only programs that were traced in here add to them."""
    _counts.clear()
    _counts.update({(name, "float64"): 0 for name in (*_OF_THE_COVER, *_OTHERS)})
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(dispatch, "cover", _counting_covers(dispatch.cover)))
        for name, (module, attribute, bags) in _OTHERS.items():
            counted = _counting(name, getattr(module, attribute), bags)
            stack.enter_context(mock.patch.object(module, attribute, counted))
        yield _counts
        jax.effects_barrier()
