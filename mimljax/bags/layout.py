"""Which padded shapes hold a set of bags. Each costs a compilation, so there are very few."""

import itertools
from typing import NamedTuple, Self

import numpy as np

# Rough nanoseconds on a CPU. They only steer the trade between padding and compiling.
_COST_OF_AN_INSTANCE = 60
_COST_OF_A_TRANSITION = 0.5
_COST_OF_A_MESSAGE = 1000
_WORTH_A_COMPILATION = 6e5
_TOLERATED_WASTE = 0.25
_FREE_LABELS = 3
_CHEAP_LABELS = 8
_WORTH_SHARING = 4
_SPARE_ROWS, _ROWS_WORTH_A_COMPILATION = 1.3, 2**14


class Shape(NamedTuple):
    bags: int
    size: int
    max_labels: int
    approximate: bool = False

    @property
    def cost_per_bag(self) -> float:
        k = min(self.max_labels, 30)
        labels = _COST_OF_A_MESSAGE * k if self.approximate else _COST_OF_A_TRANSITION * k * 2**k
        return float(self.size * (_COST_OF_AN_INSTANCE + labels))

    @property
    def cost(self) -> float:
        return self.bags * self.cost_per_bag

    def merged(self, other: Self) -> Self:
        size = max(self.size, other.size)
        labels = max(self.max_labels, other.max_labels)
        return self._replace(bags=self.bags + other.bags, size=size, max_labels=labels)


class Demand(NamedTuple):
    """What some bags need of the shapes that hold them."""

    sizes: np.ndarray
    counts: np.ndarray
    """The label slots that each needs."""
    most_exact: int
    """A bag that needs more is approximated, and never shares a shape with an exact one."""

    @classmethod
    def of(
        cls, sizes: np.ndarray, labels: np.ndarray | None, approximate_above: int | None
    ) -> Self:
        """`labels` is None for a bag model whose cost does not depend on them."""
        if labels is None:
            return cls(sizes, np.zeros_like(sizes), 0)
        counts = labels.sum(1)
        classes = labels.shape[1]
        most_exact = classes if approximate_above is None else min(classes, approximate_above)
        # A bag with more labels than instances is impossible, and needs no slots.
        return cls(sizes, np.where(counts <= sizes, counts, 0), most_exact)

    @property
    def approximate(self) -> np.ndarray:
        return self.counts > self.most_exact


class Layout(NamedTuple):
    rows: int
    """The capacity of the flat array of instances."""
    shapes: tuple[Shape, ...]
    """Cheapest first."""

    def members(self, demand: Demand) -> list[np.ndarray]:
        """For each shape, the bags that it is the first to hold."""
        waiting = np.ones(len(demand.sizes), bool)
        members = []
        for shape in self.shapes:
            fits = (demand.sizes <= shape.size) & (demand.counts <= shape.max_labels)
            fits &= waiting & (demand.approximate == shape.approximate)
            members.append(np.flatnonzero(fits))
            waiting &= ~fits
        return members

    def can_replace(self, planned: Self, demand: Demand) -> bool:
        """Whether these shapes hold the bags, and cost little more than the `planned` ones."""
        costs = [sum(shape.cost for shape in layout.shapes) for layout in (self, planned)]
        labels = [
            max(
                [shape.max_labels for shape in layout.shapes if not shape.approximate]
                + [_CHEAP_LABELS]
            )
            for layout in (self, planned)
        ]
        if labels[0] > labels[1] or costs[0] > _WORTH_SHARING * costs[1] + _WORTH_A_COMPILATION:
            return False
        if self.rows > _SPARE_ROWS * planned.rows + _ROWS_WORTH_A_COMPILATION:
            return False  # The scorer reads the spare rows too.
        used = [len(bags) for bags in self.members(demand)]
        return bool(
            sum(used) == len(demand.sizes)
            and demand.sizes.sum() <= self.rows
            and all(count <= shape.bags for count, shape in zip(used, self.shapes, strict=True))
        )


def round_up(value: int, finest_step: int = 1, steps_per_doubling: int = 2) -> int:
    """Round up to a power of two until `finest_step`, and in several steps per doubling above."""
    octave = next_power_of_two(value)
    step = max(octave // (2 * steps_per_doubling), min(finest_step, octave))
    return max(-(-int(value) // step), 1) * step


def next_power_of_two(value: int) -> int:
    return 1 << max(int(value) - 1, 0).bit_length()


def row_capacity(instances: int) -> int:
    return round_up(instances, 512, 8)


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


def plan(demand: Demand) -> Layout:
    """Shapes for these bags, rounded so that similar data shares them."""
    distinct, inverse = np.unique(demand.sizes, return_inverse=True)
    padded = np.array([round_up(max(size, 4), 4) for size in distinct], int)[inverse]
    free = _FREE_LABELS if demand.counts.max(initial=0) > 1 else 1  # One has a closed form.
    bounds = np.maximum(demand.counts, min(free, demand.most_exact))
    base = int(bounds.max(initial=0)) + 1
    cells, members = np.unique(padded * base + bounds, return_counts=True)
    shapes = [
        Shape(bags, cell // base, cell % base, cell % base > demand.most_exact)
        for bags, cell in zip(members.tolist(), cells.tolist(), strict=True)
    ]
    merged = [
        shape
        for kind in (False, True)
        for shape in _merge_cheaply([shape for shape in shapes if shape.approximate == kind])
    ]
    ordered = sorted(merged, key=lambda shape: shape.cost_per_bag)

    with_spares = []
    for shape, bags in zip(ordered, Layout(0, tuple(ordered)).members(demand), strict=True):
        # Spare bags are free up to about the cost of launching the block at all.
        spare = next_power_of_two(int(_WORTH_A_COMPILATION / 8 / shape.cost_per_bag))
        if len(bags):
            with_spares.append(shape._replace(bags=round_up(len(bags), spare, 4)))
    return Layout(row_capacity(int(demand.sizes.sum())), tuple(with_spares))


def standard_shape(size: int, count: int, most_exact: int) -> Shape:
    """A shape from a fixed, coarse list. Work done only once should pad rather than compile."""
    if count > most_exact:
        return Shape(8, next_power_of_two(max(size, 64)), next_power_of_two(max(count, 16)), True)
    if count > 8:
        return Shape(8 if count < 14 else 1, round_up(size, 16), count)
    padded = 64 if size <= 64 else 512 if size <= 512 else next_power_of_two(size)
    return Shape(max(1024 // padded, 1), padded, min(5 if count <= 5 else 8, most_exact))
