"""Short bags that lie end to end in lanes, and the closed form for one class."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from mimljax import Bags
from mimljax.likelihood.branching import quick_only
from mimljax.likelihood.models import LabelSet
from tests import reference

pytestmark = pytest.mark.numerical


def drawn(seed, classes=4, count=60, longest=12, spread=2):
    """With logits as features. Some bags are empty, and some have too few instances."""
    rng = np.random.default_rng(seed)
    sizes = np.append(longest, rng.integers(0, longest + 1, count - 1))
    labels = rng.random((count, classes)) < 0.45
    labels[0] = True
    logits = spread * rng.standard_normal((sizes.sum(), classes + 1), np.float32)
    return Bags.from_arrays(logits, sizes, labels)


@jax.jit
def solved(model, logits, data):
    def total(logits):
        values = jax.numpy.concatenate(model.with_lanes(logits, data.blocks, data.lanes))
        return jax.numpy.where(values > -np.inf, values, 0).sum(), values

    return jax.grad(total, has_aux=True)(logits)


def found(bags, data, novel_weight=1.0):
    gradient, values = solved(LabelSet(True, novel_weight), data.instances, data)
    numbers = np.concatenate([block.bags for block in data.blocks])
    in_order = np.argsort(numbers)[-len(bags) :]
    return np.asarray(values)[in_order], np.asarray(gradient)[: len(bags.instances)]


def expected(bags, novel_weight=1.0):
    values, gradients = [], []
    for logits, labels in zip(bags, bags.labels, strict=True):
        value, posterior = reference.recursion(logits, labels, novel_weight=novel_weight)
        values.append(value)
        gradients.append((posterior - softmax(logits.astype(float), 1)) * (value > -np.inf))
    return np.array(values), np.concatenate(gradients)


@pytest.mark.parametrize("seed", range(20))
def test_every_possible_bag_lies_whole_and_alone_in_one_lane(seed):
    bags = drawn(seed, count=5 + 20 * seed, longest=4 + 3 * seed)
    data = bags.packed()
    numbers = np.append(np.concatenate([block.bags for block in data.blocks]), -1)
    owners, rows = numbers[data.lanes.bags].T.ravel(), data.lanes.rows.T.ravel()
    is_first = data.lanes.is_first.T.ravel()
    for bag in np.flatnonzero((bags.sizes >= bags.labels.sum(1)) & (bags.sizes > 0)):
        places = np.flatnonzero(owners == bag)
        assert rows[places].tolist() == list(range(*bags.offsets[bag : bag + 2]))
        assert np.ptp(places) == len(places) - 1 and not np.ptp(places // len(data.lanes.rows))
        assert is_first[places].tolist() == [True] + [False] * (len(places) - 1)
    assert is_first[owners < 0].all()


@pytest.mark.parametrize("classes", [1, 4])
@pytest.mark.parametrize(("seed", "spread"), [(0, 0.1), (1, 2), (2, 8), (3, 60)])
def test_values_and_gradients_are_those_of_the_recursion(classes, seed, spread):
    bags = drawn(seed, classes, spread=spread)
    data = bags.packed()
    assert (data.lanes is None) == (classes == 1)
    (values, gradient), right = found(bags, data, 0.8), expected(bags, 0.8)
    np.testing.assert_allclose(values, right[0], rtol=2e-6, atol=2e-6)
    np.testing.assert_allclose(gradient, right[1], atol=1e-6 * max(spread, 2))


def test_without_the_safe_solver_an_underflow_shows_and_the_value_is_a_bound():
    mild, sharp = drawn(3), drawn(3, spread=60)
    with quick_only(True):
        values, gradient = found(sharp, sharp.packed())
        np.testing.assert_allclose(found(mild, mild.packed())[1], expected(mild)[1], atol=2e-6)
    right = expected(sharp)[0]
    is_possible = right > -np.inf
    assert np.isnan(gradient).any()
    excess = values[is_possible] - right[is_possible]
    assert excess.min() > -1e-3 and excess.max() > 10


def test_one_underflow_under_vmap_is_mended():
    cases = drawn(3), drawn(3, spread=60)
    data, logits = cases[0].packed(), np.stack([bags.packed().instances for bags in cases])
    gradients, _ = jax.vmap(solved, (None, 0, None))(LabelSet(), logits, data)
    for bags, gradient in zip(cases, gradients, strict=True):
        np.testing.assert_allclose(gradient[: len(bags.instances)], expected(bags)[1], atol=6e-5)
