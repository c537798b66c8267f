import numpy as np
import pandas as pd
import pytest

from mimljax import Bags
from mimljax.bags.folds import assign_folds
from tests.planted import birds


def ragged(sizes, classes=6, seed=0):
    """Each instance holds the number of its bag."""
    labels = np.random.default_rng(seed).random((len(sizes), classes)) < 0.3
    return Bags.from_list(
        [np.full((size, 1), bag, np.float32) for bag, size in enumerate(sizes)], labels
    )


@pytest.mark.parametrize(
    "labels",
    [
        [{"b"}, {"a", "b"}],
        [["b"], ["a", "b"]],
        [[0, 1], [1, 1]],
        [[-1, 1], [1, 1]],
        pd.DataFrame({"a": [0, 1], "b": [1, 1]}),
    ],
)
def test_label_forms(labels):
    assert Bags.from_list([np.ones((2, 1))] * 2, labels).labels.tolist() == [
        [False, True],
        [True, True],
    ]


@pytest.mark.parametrize(
    ("instances", "options", "message"),
    [
        ([np.ones((2, 3)), np.ones((2, 4))], {}, r"'1' has shape \(2, 4\).*'0'"),
        ([np.ones(3)], {}, r"'0' has shape \(3,\)"),
        ([[["a"]]], {}, "'0' is not a rectangular array of numbers"),
        ([np.ones((2, 3))] * 2, {"labels": [0, 1, 1, 0]}, "one for each instance"),
        ([np.ones((2, 3))] * 2, {"labels": [[1, 2], [2, 3]]}, "give a set for each bag"),
        ([np.ones((2, 3))] * 2, {"labels": [{"a"}, {None}]}, "missing"),
        ([np.ones((2, 3))] * 2, {"labels": ["a", 1]}, "mix types"),
        ([np.ones((2, 3))] * 2, {"ids": [7, "7"]}, "repeat '7'"),
        ([np.ones((2, 3))], {"truth": [["a"]]}, "2 instances but 1 true"),
        ([np.ones((2, 3))], {"labels": [{"a"}], "class_names": ["b"]}, "'a': add them"),
    ],
)
def test_bad_bags(instances, options, message):
    with pytest.raises(ValueError, match=message):
        Bags.from_list(instances, **options)


def test_data_frames_are_aligned_by_column_name():
    bags = Bags.from_list([pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [4], "a": [3]})])
    assert bags.instances.tolist() == [[1, 2], [3, 4]] and bags.feature_names == ("a", "b")


def test_a_subset_keeps_everything_in_step():
    bags = birds()
    subset = bags[[5, -1, 2]]
    assert subset.ids == ("5", "47", "2")
    for position, bag in enumerate([5, 47, 2]):
        np.testing.assert_array_equal(subset[position], bags[bag])
        assert set(subset.split(subset.truth)[position]) - {"novel"} == subset.label_sets[position]


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize("seed", range(5))
def test_batches_hold_every_bag_once_and_whole(seed, batch_size):
    sizes = np.random.default_rng(seed).geometric(0.05, 150)
    bags, seen = ragged(sizes, seed=seed), []
    for batch in bags.batches(batch_size, seed=seed, weights=np.arange(150) + 1):
        assert len(batch.weights) <= (batch_size or 1000)
        assert not batch.mask[batch.weights == 0].any()
        for slot in np.flatnonzero(batch.weights):
            seen.append(bag := int(batch.weights[slot]) - 1)
            assert batch.instances[slot][batch.mask[slot]].ravel().tolist() == [bag] * sizes[bag]
            assert (batch.labels[slot] == bags.labels[bag]).all()
            assert (
                batch.labels[slot].sum() <= batch.max_labels
                or batch.labels[slot].sum() > sizes[bag]
            )
    assert sorted(seen) == list(range(150))


def test_memory_follows_the_instances_not_the_largest_bag():
    bags = ragged([20] * 5000 + [50_000])
    packed = bags.packed()
    assert len(packed.instances) < 1.3 * len(bags.instances)
    assert sum(block.rows.size for block in packed.blocks) < 2 * len(bags.instances)
    assert sum(batch.mask.size for batch in bags.batches(64)) < 2 * len(bags.instances)


def test_every_fold_of_bags_has_the_same_shapes():
    bags = ragged(np.random.default_rng(0).geometric(0.02, 300))
    folds = [bags[np.arange(300) % 10 != fold].packed() for fold in range(10)]
    shapes = {(p.instances.shape, *((b.rows.shape, b.max_labels) for b in p.blocks)) for p in folds}
    assert len(shapes) == 1


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_rare_labels_in_every_training_set(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random((80, 12)) < 0.3
    labels[:, 3:] = rng.permuted(np.tile(np.arange(80)[:, None] < 2, 9), axis=0)
    folds = assign_folds(labels, 5, seed=seed)
    assert all(labels[folds != fold].any(0).all() for fold in range(5))
    assert np.bincount(folds).min() >= 12


def test_folds_keep_groups_whole():
    labels, sites = birds().labels, np.arange(48) % 7
    folds = assign_folds(labels, 3, groups=sites)
    assert set(folds) == {0, 1, 2}
    assert all(len(set(folds[sites == site])) == 1 for site in range(7))
    with pytest.raises(ValueError, match="8 folds from 7 groups"):
        assign_folds(labels, 8, groups=sites)
