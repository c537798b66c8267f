"""The inputs of all the training rows, made once for each choice of features."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mimljax.bags.batching import pad_rows
from mimljax.bags.rows import InMemory, Rows, joined, spooled
from mimljax.learning.miml.architectures import Architecture
from mimljax.learning.miml.inputs import Inputs, Scaled
from mimljax.model.scaling import Moments, Scaling
from mimljax.progress import Progress, ignore_progress
from mimljax.training.train import is_too_large
from mimljax.tuning import Affects, Setting, Values

# Beyond twice as many, the landmarks, the ranks and the axes come from a sample of this size.
_ROWS_TO_LEARN_FROM = 2**14
# Learning the inputs from all the rows holds the features this many times over.
_COPIES = 2


class Prepared(NamedTuple):
    inputs: Inputs
    rows: Rows
    """On the device, with spare rows; or in a temporary file."""
    axes: Any = None
    """The inputs' axes, on the device, if the rows have not been turned onto them."""


class InputCache:
    """It keeps the last two choices: the best so far, and its rival."""

    def __init__(
        self,
        rows: Rows,
        is_real: np.ndarray,
        capacity: int,
        architecture: Architecture,
        space: Sequence[Setting],
        seed: int,
        is_one_layer: bool,
    ) -> None:
        """Only the rows that are `is_real` are learned from. On a device there are `capacity`."""
        self._rows, self._is_real, self._capacity = rows, is_real, capacity
        self._architecture, self._seed, self._is_one_layer = architecture, seed, is_one_layer
        self._scaled: dict[str, Scaled] = {}
        self._names = [setting.name for setting in space if Affects.FEATURES in setting.affects]
        self._recent: dict[tuple[Any, ...], Prepared] = {}
        self.real = np.flatnonzero(is_real)
        self.width = architecture.input_width(rows.shape[1])
        self.stays_on_disk = is_too_large(rows, self.width)
        self.is_sampled = (
            self.stays_on_disk
            or is_too_large(rows, _COPIES * rows.shape[1])
            or len(self.real) > 2 * _ROWS_TO_LEARN_FROM
        )

    def key(self, settings: Values) -> tuple[Any, ...]:
        return tuple(settings[name] for name in self._names)

    @functools.cached_property
    def _padded(self) -> np.ndarray:
        return pad_rows(self._rows.take(slice(None)), self._capacity)

    @functools.cached_property
    def _sample(self) -> tuple[np.ndarray, Moments]:
        """Some rows; and the moments of all, since a rare feature may be constant in a sample."""
        sample = self._rows.sample(_ROWS_TO_LEARN_FROM, self._seed, among=self.real)
        return sample, Moments.of(self._rows, self._is_real)

    def _scale(self, kind: str) -> Scaled:
        values, moments = self._sample if self.is_sampled else (self._padded, None)
        real: Any = self.real
        if self.is_sampled or len(real) == len(self._rows):
            real = slice(min(len(real), len(values)))  # A slice copies nothing.
        scaling = Scaling.learn(values[real], kind, moments)
        return Scaled(scaling, scaling.apply(values), real)

    def _learn(self, settings: Values) -> tuple[Inputs, np.ndarray]:
        kind = settings["scaling"]
        if kind not in self._scaled:
            self._scaled[kind] = self._scale(kind)
        return self._architecture.learn_inputs(self._scaled[kind], settings)

    def _in_chunks(self, inputs: Inputs, progress: Progress) -> tuple[Rows, np.ndarray]:
        """All the rows, and the mean square of each of their columns."""
        squares = np.zeros(len(inputs.centre))

        def chunks() -> Iterator[np.ndarray]:
            start = 0
            for chunk in inputs.chunks(self._rows, progress):
                is_real = self._is_real[start : start + len(chunk)]
                real = chunk if is_real.all() else chunk[is_real]
                squares[:] += np.einsum("rf,rf->f", real, real)
                start += len(chunk)
                yield chunk

        if self.stays_on_disk:
            rows = spooled(chunks(), (len(self._rows), len(squares)))
        else:
            rows = InMemory(jax.device_put(joined(chunks(), (self._capacity, len(squares)))))
        return rows, squares / len(self.real)

    def _from_a_sample(
        self, settings: Values, saved: Inputs | None, progress: Progress
    ) -> Prepared:
        """The variances are measured again on all the rows, where a rare feature shows."""
        inputs = saved or self._learn(settings)[0]
        if not self._is_one_layer or inputs.basis is not None or inputs.axes is None:
            rows, variances = self._in_chunks(inputs, progress)
            return Prepared(saved or inputs._replace(variances=variances), rows)
        rows, of_features = self._in_chunks(inputs._replace(axes=None), progress)
        if saved is None:
            fractions = np.square(inputs.axes)
            unseen = np.maximum(of_features - fractions @ inputs.variances, 0)
            inputs = inputs._replace(variances=inputs.variances + unseen @ fractions)
        return Prepared(inputs, rows, jax.device_put(inputs.axes))

    def _widened(self, inputs: Inputs) -> Inputs:
        """With inputs of 0, the linear scorer and the kernel share their compiled step."""
        spare = self.width - len(inputs.variances)
        return inputs._replace(variances=np.pad(inputs.variances, (0, spare)))

    def _prepare(self, settings: Values, saved: Inputs | None, progress: Progress) -> Prepared:
        if self.is_sampled:
            prepared = self._from_a_sample(settings, saved, progress)
            if saved is None and self._is_one_layer:
                return prepared._replace(inputs=self._widened(prepared.inputs))
            return prepared
        if saved is None:
            inputs, centred = self._learn(settings)
            inputs = self._widened(inputs)
        else:
            inputs, centred = saved, saved.centred(self._padded)
        rows = inputs.rotated(centred)
        if not self._is_one_layer:  # `OneLayer` needs no columns for the inputs of 0.
            rows = np.pad(rows, ((0, 0), (0, len(inputs.variances) - rows.shape[1])))
        return Prepared(inputs, InMemory(jax.device_put(rows)))

    def get(
        self, settings: Values, inputs: Inputs | None = None, progress: Progress = ignore_progress
    ) -> Prepared:
        """`inputs` are those of a checkpoint, to use in place of learning them again."""
        key = self.key(settings)
        prepared = self._recent.pop(key, None)
        self._recent = dict(list(self._recent.items())[-1:])  # Before the next are made.
        self._recent[key] = prepared or self._prepare(settings, inputs, progress)
        return self._recent[key]
