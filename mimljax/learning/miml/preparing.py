"""The inputs of all the training rows, made once for each choice of features."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mimljax.bags.batching import pad_rows
from mimljax.bags.rows import InMemory, Rows, joined, spooled
from mimljax.learning.miml.architectures import Architecture
from mimljax.learning.miml.inputs import Inputs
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
    ) -> None:
        """Only the rows that are `is_real` are learned from. On a device there are `capacity`."""
        self._rows, self._is_real, self._capacity = rows, is_real, capacity
        self._architecture, self._seed = architecture, seed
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

    def _learn(self, settings: Values) -> tuple[Inputs, np.ndarray]:
        if self.is_sampled:
            values, moments = self._sample
            real = np.arange(len(values))
        else:
            values, moments, real = self._padded, None, self.real
        scaling = Scaling.learn(values[real], settings["scaling"], moments)
        return self._architecture.learn_inputs(scaling, values, real, settings)

    def _in_chunks(self, inputs: Inputs, progress: Progress) -> Prepared:
        """The variances are measured again on the way, on all the rows."""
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
        return Prepared(inputs._replace(variances=squares / len(self.real)), rows)

    def _as_wide_as_the_kernel(self, inputs: Inputs, rows: np.ndarray) -> tuple[Inputs, np.ndarray]:
        """With columns of zeros, linear trials share the kernel's compiled program."""
        spare = min(self._architecture.n_landmarks or 0, self._capacity) - rows.shape[1]
        if spare <= 0 or inputs.axes is None:
            return inputs, rows
        axes, rows = (np.pad(part, ((0, 0), (0, spare))) for part in (inputs.axes, rows))
        return inputs._replace(axes=axes, variances=np.pad(inputs.variances, (0, spare))), rows

    def _prepare(self, settings: Values, inputs: Inputs | None, progress: Progress) -> Prepared:
        if self.is_sampled:
            return self._in_chunks(inputs or self._learn(settings)[0], progress)
        if inputs is None:
            inputs, rows = self._as_wide_as_the_kernel(*self._learn(settings))
        else:
            rows = inputs.apply(self._padded)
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
