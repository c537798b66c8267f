"""When `fit` may say that it has converged, and the modes of JAX that it runs under."""

import functools

import jax
import numpy as np
import optax
import pytest

import mimljax
from mimljax import fit
from mimljax.scorers import linear
from tests.test_training import ADAM, BAGS, START, reference_loss

WARM_UP = optax.adam(optax.warmup_cosine_decay_schedule(0, 1e-3, 1000, 5000))
DELAYED = optax.adam(lambda step: 0.1 * (step >= 20))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": WARM_UP},
        {"optimizer": optax.MultiSteps(ADAM, 50).gradient_transformation()},
        {"optimizer": WARM_UP, "batch_size": 48},
    ],
    ids=["warm-up", "accumulation", "minibatches"],
)
def test_small_or_withheld_updates_are_not_convergence(options):
    result = fit(linear.apply, START, BAGS, max_steps=12, **options)
    assert np.ptp(result.history[:6]) < 1e-4
    assert not result.converged and len(result.history) == 12


@pytest.mark.slow
def test_a_late_start_still_converges_and_frozen_arrays_do_not_prevent_it():
    optimizer = optax.selective_transform(DELAYED, freeze_mask=linear.Params(False, True))
    result = fit(linear.apply, START, BAGS, optimizer=optimizer, penalty=0.1)

    def without_bias(weights, x):
        return linear.apply(START._replace(weights=weights), x)

    best = fit(without_bias, START.weights, BAGS, penalty=0.1, tolerance=1e-6)
    assert result.converged
    assert reference_loss(result.params, BAGS, 0.1) == pytest.approx(best.history[-1], rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"solver": "em"}, marks=pytest.mark.slow),
        pytest.param(
            {"optimizer": ADAM, "batch_size": 10, "validation": BAGS}, marks=pytest.mark.slow
        ),
        pytest.param({"approximate_above": 1}, marks=pytest.mark.slow),
        pytest.param(
            {"bag_model": lambda z, *rest: mimljax.per_class_log_likelihood(z[..., 1:], *rest)},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["lbfgs", "em", "minibatches", "belief propagation", "noisy-OR"],
)
@pytest.mark.filterwarnings("ignore::mimljax.BagWarning")
def test_strict_promotion_and_debug_nans(options):
    train = functools.partial(fit, linear.apply, START, BAGS, max_steps=4, **options)
    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
    ):
        strict = train()
    np.testing.assert_allclose(strict.history, train().history, rtol=1e-6)
