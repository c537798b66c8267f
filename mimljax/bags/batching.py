"""Padded pytrees cut from the flat array."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from mimljax.bags.known import NOT_KNOWN, ruled_out
from mimljax.bags.lanes import Lanes
from mimljax.bags.layout import Demand, Shape, standard_shape
from mimljax.bags.rows import InMemory, Rows

AnyArray = Any
"""NumPy arrays when cut, and JAX arrays once traced."""


class Batch(NamedTuple):
    """Bags padded to one size, as `Bags.batches` yields them. It is a pytree.

    A batch with bags to spare gives them no instances and weight 0.

    Attributes:
        instances: `[bags, n, features...]`.
        labels: Boolean `[bags, C]`.
        mask: Boolean `[bags, n]`, true for real instances.
        weights: Each bag's weight in the loss, `[bags]`.
        label_slots: An empty `[bags, max_labels, 0]` array. It carries `max_labels`, since a
            shape stays static under `jit`.
        unknown: Boolean `[bags, C]`, or None if no label is unknown.
        known: A code for each known instance, `[bags, n]`, or None if there is none. Use it as
            `allowed`.

    Examples:
        >>> import numpy as np
        >>> import mimljax
        >>> bags = mimljax.Bags.from_arrays(np.ones((7, 3)), [2, 5], [{"jay"}, {"jay", "wren"}])
        >>> (batch,) = bags.batches()
        >>> real = batch.weights > 0
        >>> batch.mask[real].sum(1).tolist(), batch.labels[real].tolist()
        ([2, 5], [[True, False], [True, True]])
    """

    instances: AnyArray
    labels: AnyArray
    mask: AnyArray
    weights: AnyArray
    label_slots: AnyArray
    unknown: AnyArray = None
    known: AnyArray = None

    @property
    def max_labels(self) -> int:
        """A static bound on the number of labels of a bag, to give to `log_likelihood`."""
        return int(self.label_slots.shape[-2])

    @property
    def allowed(self) -> AnyArray:
        """`known` as `log_likelihood` takes it: boolean `[bags, n, C+1]`, or None."""
        return allowed_labels(self.known, self.labels.shape[-1])


def allowed_labels(known: AnyArray, classes: int) -> AnyArray:
    if known is None:
        return None
    columns = np.arange(classes + 1, dtype=np.int32).reshape(*[1] * known.ndim, -1)
    codes = known[..., None]
    return (codes == columns) | ((codes < 0) & (codes != ruled_out(columns)))


class Block(NamedTuple):
    """A `Batch` that points into a flat array of instances instead of copying them."""

    rows: AnyArray
    labels: AnyArray
    mask: AnyArray
    weights: AnyArray
    label_slots: AnyArray
    bags: AnyArray
    """Each bag's position among all the bags, or -1 for a spare."""
    unknown: AnyArray = None
    known: AnyArray = None
    """`[bags, n]`, in the codes of `known_columns`."""

    @property
    def max_labels(self) -> int:
        return int(self.label_slots.shape[-2])

    def reweighted(self, weights: np.ndarray) -> Self:
        """From a weight for each of all the bags. `[folds, bags]` gives `[bags, folds]`."""
        taken = np.where(self.bags >= 0, weights[..., self.bags], 0)
        return self._replace(weights=taken.T.astype(np.float32))

    def filled(self, instances: Rows) -> Batch:
        if not len(instances):  # Padding points at row 0.
            instances = InMemory(pad_rows(instances.take(slice(0)), 1))
        given = self.labels, self.mask, self.weights, self.label_slots, self.unknown, self.known
        return Batch(instances.take(self.rows), *given)


class Packed(NamedTuple):
    """A whole data set for one step. The scorer sees each instance once, with little padding."""

    instances: AnyArray
    """`[rows, features...]`. Spare rows repeat a real one."""
    blocks: tuple[Block, ...]
    lanes: Lanes | None = None
    """The blocks' short bags again, as the label-set model takes them most quickly."""

    def with_block_weights(self, weights: Iterable[AnyArray]) -> Self:
        pairs = zip(self.blocks, weights, strict=True)
        return self._replace(blocks=tuple(block._replace(weights=new) for block, new in pairs))

    def reweighted(self, weights: np.ndarray) -> Self:
        return self._replace(blocks=tuple(block.reweighted(weights) for block in self.blocks))


class Source(NamedTuple):
    """What blocks are cut from."""

    offsets: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    unknown: np.ndarray | None = None
    known: np.ndarray | None = None

    def block(self, chosen: np.ndarray, shape: Shape) -> Block:
        spare = (0, shape.bags - len(chosen))
        starts = np.pad(self.offsets[chosen], spare)
        mask = np.arange(shape.size) < (np.pad(self.offsets[chosen + 1], spare) - starts)[:, None]
        rows = np.where(mask, starts[:, None] + np.arange(shape.size), 0)
        return Block(
            rows=rows,
            labels=np.pad(self.labels[chosen], (spare, (0, 0))),
            mask=mask,
            weights=np.pad(self.weights[chosen], spare).astype(np.float32),
            label_slots=np.zeros((shape.bags, shape.max_labels, 0), bool),
            bags=np.pad(chosen, spare, constant_values=-1).astype(np.int32),
            unknown=None if self.unknown is None else np.pad(self.unknown[chosen], (spare, (0, 0))),
            known=None if self.known is None else np.where(mask, self.known[rows], NOT_KNOWN),
        )

    def standard_blocks(self, demand: Demand) -> Iterator[Block]:
        members: dict[Shape, list[int]] = defaultdict(list)
        for bag, (size, count) in enumerate(zip(demand.sizes, demand.counts, strict=True)):
            members[standard_shape(int(size), int(count), demand.most_exact)].append(bag)
        for shape, bags in members.items():
            for start in range(0, len(bags), shape.bags):
                yield self.block(np.array(bags[start : start + shape.bags]), shape)


def pad_rows(instances: np.ndarray, rows: int) -> np.ndarray:
    """Pad with copies of a real row, on which any scorer is finite."""
    padded = np.empty((rows, *instances.shape[1:]), instances.dtype)
    padded[: len(instances)] = instances
    padded[len(instances) :] = instances[0] if len(instances) else 1
    return padded


def even_batches(
    bags: np.ndarray, batch_size: int, rng: np.random.Generator | None
) -> list[np.ndarray]:
    order = bags if rng is None else rng.permutation(bags)
    return np.array_split(order, -(-len(bags) // batch_size)) if len(bags) else []
