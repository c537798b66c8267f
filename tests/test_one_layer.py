"""A single layer's steps, which are put together by hand, against those that autodiff gives."""

import jax
import numpy as np
import pytest

from mimljax.bags import memory
from mimljax.bags.rows import InMemory, spooled
from mimljax.likelihood.models import LabelSet
from mimljax.scorers import linear, mlp
from mimljax.training import one_layer, streaming
from mimljax.training.network import Network
from mimljax.training.objective import Objective
from mimljax.training.one_layer import Preconditioned
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers.base import Stop
from mimljax.training.solvers.lbfgs import LBFGS
from mimljax.training.train import Data, train
from mimljax.training.windows import Windows
from tests.planted import CONTEXTS, birds

pytestmark = pytest.mark.numerical

BAGS, MODEL = birds(), LabelSet(True, 0.9, contexts=CONTEXTS)
SHARDED = ShardedBags(None, BAGS, MODEL.limits)
WEIGHTS = np.resize([[1, 0, 2, 0.5, 1], [0, 1, 1, 1, 3]], (2, len(BAGS)))
AXES = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0].astype(np.float32)


def histories(by_hand, scale=0.1, is_on_disk=False, steps=8):
    values = BAGS.instances.astype(np.float32)
    rows = InMemory(np.resize(values, (SHARDED.row_capacity, 3)))
    if is_on_disk:
        rows = spooled([values], values.shape)
    data = Data(SHARDED, rows, WEIGHTS, Windows(SHARDED, rows) if by_hand else None)
    objective = Objective(Network(mlp.apply), MODEL, 0.01)
    scaled = Preconditioned.of(objective, np.array([9.0, 4, 1, 0]), 0.01, AXES)
    weights = scale * np.random.default_rng(1).normal(size=(4, 4))
    weights[3] = 0  # Of an input that is always 0, and so has no column among the rows.
    start = scaled.point((linear.Params(weights, np.zeros(4)),))
    ends = train(LBFGS(), scaled, data, [start, start], Stop(steps, 0.0), together=by_hand)
    return np.array([end.history for end in ends])


@pytest.mark.parametrize("maps_folds", [False, True])
def test_folds_take_the_steps_of_autodiff(maps_folds, monkeypatch):
    monkeypatch.setattr(one_layer, "maps_folds", lambda: maps_folds)
    np.testing.assert_allclose(histories(True), histories(False), rtol=1e-4)


def test_logits_that_underflow_get_the_safe_solvers():
    expected = histories(False, scale=30, steps=3)
    assert expected[:, 0].min() > 50
    np.testing.assert_allclose(histories(True, scale=30, steps=3), expected, rtol=1e-5)


def test_windows_on_disk_add_up_to_the_whole(monkeypatch):
    whole = histories(True)
    monkeypatch.setattr(memory, "WINDOW", 32 * 12 / memory.WORKING_BYTES)
    assert len(list(Windows(SHARDED, spooled([BAGS.instances], BAGS.instances.shape)))) > 4
    np.testing.assert_allclose(histories(True, is_on_disk=True), whole, rtol=1e-4)


@pytest.mark.parametrize(("spare_bytes", "sent_again"), [(0, 4), (100, 2), (160, 0)])
def test_the_parts_that_fit_stay_on_the_device(spare_bytes, sent_again, monkeypatch):
    monkeypatch.setattr(streaming, "spare_device_bytes", lambda: spare_bytes)
    sent = []

    def send(number):
        sent.append(number)
        return jax.device_put(np.full(10, number, np.float32))

    stream = streaming.Stream(4)
    for _ in range(2):
        assert [int(part[0]) for part in stream.parts(send)] == [0, 1, 2, 3]
    assert len(sent) == 4 + sent_again
