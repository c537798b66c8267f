"""Which padded shapes hold a set of bags. Each costs a compilation, so there are very few."""

import itertools
from typing import NamedTuple

import numpy as np

# Rough nanoseconds on a CPU. They only steer the trade between padding and compiling.
_COST_OF_AN_INSTANCE = 60
_COST_OF_A_TRANSITION = 0.5
_WORTH_A_COMPILATION = 6e5
_TOLERATED_WASTE = 0.25
_FREE_LABELS = 3


class Shape(NamedTuple):
    bags: int
    size: int
    max_labels: int

    @property
    def cost_per_bag(self) -> float:
        k = min(self.max_labels, 30)
        return float(self.size * (_COST_OF_AN_INSTANCE + _COST_OF_A_TRANSITION * k * 2**k))

    @property
    def cost(self) -> float:
        return self.bags * self.cost_per_bag

    def merged(self, other: "Shape") -> "Shape":
        size, labels = max(self.size, other.size), max(self.max_labels, other.max_labels)
        return Shape(self.bags + other.bags, size, labels)


class Layout(NamedTuple):
    rows: int
    """Room for instances in the flat array."""
    shapes: tuple[Shape, ...]
    """Cheapest first."""

    def assign(self, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For each bag the first shape that holds it, or -1."""
        assigned = np.full(len(sizes), -1)
        for index, shape in reversed(list(enumerate(self.shapes))):
            assigned[(sizes <= shape.size) & (counts <= shape.max_labels)] = index
        return assigned

    def holds(self, sizes: np.ndarray, counts: np.ndarray) -> bool:
        used = np.bincount(self.assign(sizes, counts) + 1, minlength=len(self.shapes) + 1)
        room = [0] + [shape.bags for shape in self.shapes]
        return bool(sizes.sum() <= self.rows and (used <= room).all())


def round_up(value: int, finest_step: int = 1, steps_per_doubling: int = 2) -> int:
    """Round onto a ladder that doubles up to `finest_step`, and has closer rungs above it."""
    octave = 1 << max(int(value) - 1, 0).bit_length()
    step = max(octave // (2 * steps_per_doubling), min(finest_step, octave))
    return max(-(-int(value) // step), 1) * step


def _merge_cheaply(shapes: list[Shape]) -> list[Shape]:
    allowance = max(_WORTH_A_COMPILATION, _TOLERATED_WASTE * sum(shape.cost for shape in shapes))
    while len(shapes) > 1:
        waste, i, j = min(
            (a.merged(b).cost - a.cost - b.cost, i, j)
            for (i, a), (j, b) in itertools.combinations(enumerate(shapes), 2)
        )
        if waste > allowance:
            break
        shapes[i] = shapes[i].merged(shapes.pop(j))
    return shapes


def plan(sizes: np.ndarray, counts: np.ndarray, n_classes: int) -> Layout:
    """Shapes for bags of these sizes and label counts, rounded so that similar data shares them."""
    distinct, inverse = np.unique(sizes, return_inverse=True)
    padded = np.array([round_up(max(size, 4), 4) for size in distinct], int)[inverse]
    bounds = np.maximum(counts, min(_FREE_LABELS, n_classes))
    cells, members = np.unique(np.column_stack([padded, bounds]), axis=0, return_counts=True)
    shapes = [Shape(int(m), int(n), int(k)) for m, (n, k) in zip(members, cells, strict=True)]
    ordered = sorted(_merge_cheaply(shapes), key=lambda shape: shape.cost_per_bag)

    used = np.bincount(Layout(0, tuple(ordered)).assign(sizes, counts), minlength=len(ordered))
    roomy = []
    for shape, bags in zip(ordered, used, strict=True):
        # Spare bags are free up to about the cost of launching the block at all.
        spare = round_up(int(_WORTH_A_COMPILATION / 8 / shape.cost_per_bag), 2**30)
        if bags:
            roomy.append(shape._replace(bags=round_up(bags, spare, 4)))
    return Layout(round_up(int(sizes.sum()), 512, 4), tuple(roomy))


def standard_shape(size: int, count: int, n_classes: int) -> Shape:
    """A shape from a fixed, coarse list. Work done only once should pad rather than compile."""
    if count > 8:
        return Shape(8 if count < 14 else 1, round_up(size, 16), count)
    padded = 64 if size <= 64 else 512 if size <= 512 else round_up(size, 2**30)
    return Shape(max(4096 // padded, 1), padded, min(5 if count <= 5 else 8, n_classes))
