"""Where a single layer on uncorrelated inputs starts, after a trial on other inputs."""

import numpy as np

from mimljax.learning.miml.preparing import Prepared
from mimljax.scorers import linear, mlp
from mimljax.training.one_layer import LEAST_PENALTY, correlate


def layers_that_give(
    logits: np.ndarray, prepared: Prepared, real: np.ndarray, penalty: float
) -> list[mlp.Params]:
    """For each fold, a ridge regression of the `real` rows' logits on the inputs."""
    inputs, rows, axes = prepared
    biases, centred = logits[:, real].mean(1), np.zeros_like(logits)
    centred[:, real] = logits[:, real] - biases[:, None]
    chunks = rows.chunks() if rows.is_on_disk else [(slice(None), rows.array)]
    products = np.sum([correlate(chunk, list(centred[:, at]))[0] for at, chunk in chunks], 0)
    if axes is not None:
        products = products @ np.asarray(axes)
    products = np.pad(products, ((0, 0), (0, len(inputs.variances) - products.shape[1])))
    spread = len(real) * (inputs.variances + max(penalty, LEAST_PENALTY))
    by_fold = np.split((products / spread).astype(np.float32), len(logits))
    pairs = zip(by_fold, biases, strict=True)
    return [(linear.Params._make((weights.T, bias)),) for weights, bias in pairs]
