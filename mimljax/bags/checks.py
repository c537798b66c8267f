"""Checks on bags that users build, with messages that name the bag."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_NAMES_SHOWN = 10


def some_of(names: Iterable[object]) -> str:
    """A readable list of names, cut short if long."""
    shown = [repr(plain(name)) for name in names]
    more = len(shown) - _NAMES_SHOWN
    return ", ".join(shown[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def distinct(names: Iterable[Any], count: int, what: str) -> tuple[Any, ...]:
    result = tuple(plain(name) for name in names)
    if len(result) != count:
        raise ValueError(f"There are {len(result)} {what}, but {count} are needed: give one each.")
    if len(set(result)) < count:
        repeated = (name for name, times in Counter(result).items() if times > 1)
        raise ValueError(f"The {what} repeat {some_of(repeated)}. Make each one distinct.")
    return result


def column_order(given: Sequence[str], wanted: Sequence[str], holder: str) -> list[int]:
    """Where each wanted column is among the given ones, which must be the same columns."""
    position = {name: index for index, name in enumerate(given)}
    wanted_set = set(wanted)
    missing = [name for name in wanted if name not in position]
    extra = [name for name in given if name not in wanted_set]
    if missing or extra:
        faults = [f"lacks the columns {some_of(missing)}"] if missing else []
        faults += [f"has the unexpected columns {some_of(extra)}"] if extra else []
        raise ValueError(f"{holder} {' and '.join(faults)}. Give the same columns, in any order.")
    return [position[name] for name in wanted]


def align_frames(bags: list[Any], ids: Sequence[str]) -> tuple[list[Any], list[str] | None]:
    """Put data frames' columns in one order, and return their names."""
    if not bags or not all(hasattr(bag, "columns") for bag in bags):
        return bags, None
    names = [str(name) for name in bags[0].columns]
    return [
        np.asarray(bag)[
            :, column_order([str(name) for name in bag.columns], names, f"Bag {name!r}")
        ]
        for bag, name in zip(bags, ids, strict=True)
    ], names


def real_arrays(bags: Sequence[Any], ids: Sequence[str]) -> list[np.ndarray]:
    """Each bag as an array of numbers, with the same features as the others."""
    arrays = []
    for bag, name in zip(bags, ids, strict=True):
        try:
            array = np.asarray(bag)
            if array.dtype.kind not in "biufc":
                array = array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Bag {name!r} is not a rectangular array of numbers ({error}). "
                "Give each bag as an array of shape (instances, features)."
            ) from None
        if array.dtype.kind == "c" or (array.ndim < 2 and array.shape != (0,)):
            raise ValueError(
                f"Bag {name!r} has shape {array.shape} and type {array.dtype}. Give each bag as a "
                "real array of shape (instances, features); a lone instance is one row."
            )
        arrays.append(array)
    filled = [(name, array) for name, array in zip(ids, arrays, strict=True) if len(array)]
    for name, array in filled:
        if array.shape[1:] != filled[0][1].shape[1:]:
            raise ValueError(
                f"Bag {name!r} has shape {array.shape}, but bag {filled[0][0]!r} has shape "
                f"{filled[0][1].shape}. Every instance needs the same features, in columns."
            )
    return arrays


def stack_instances(bags: Sequence[Any], ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """One flat array, and the offsets of the bags in it."""
    arrays = real_arrays(bags, ids)
    offsets = np.cumsum([0] + [len(array) for array in arrays])
    filled = [array for array in arrays if len(array)]
    if not filled:
        shape = max((array.shape[1:] for array in arrays), key=len, default=()) or (0,)
        return np.zeros((0, *shape), np.float32), offsets
    return np.concatenate(filled), offsets


def offsets_of(instances: np.ndarray, sizes: Any) -> np.ndarray:
    """Where each bag starts in a flat array, and where the last one ends."""
    if instances.ndim < 2 or instances.dtype.kind not in "biuf":
        raise ValueError(
            f"instances has shape {instances.shape} and type {instances.dtype}. Give one real "
            "array of shape (instances, features)."
        )
    counts = np.asarray(sizes)
    if counts.ndim != 1 or (counts.size and (counts.dtype.kind not in "iu" or counts.min() < 0)):
        raise ValueError("sizes must hold one whole number of at least 0 for each bag.")
    offsets = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    if offsets[-1] != len(instances):
        raise ValueError(
            f"The sizes add up to {offsets[-1]}, but there are {len(instances)} instances. "
            "Give the number of instances in each bag, in order."
        )
    return offsets


class Numbered(Sequence[str]):
    """The ids "0", "1" and so on, without a string in memory for each of millions of bags."""

    def __init__(self, count: int) -> None:
        self._numbers = range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        found = self._numbers[index]
        return tuple(map(str, found)) if isinstance(found, range) else str(found)
