import numpy as np
import pytest

import mimljax
from mimljax import datasets, metrics


def test_hamming_loss():
    assert metrics.hamming_loss([[1, -1], [-1, -1]], [[1, 1], [0, 0]]) == 0.25
    assert (
        metrics.hamming_loss([{"a"}, set()], [{"b"}, set()], classes="abcd", sample_weight=[3, 1])
        == 0.375
    )
    with pytest.raises(ValueError, match="one form"):
        metrics.hamming_loss([{"a"}], [[1]])


def test_ranking_needs_a_bag_with_a_label():
    with pytest.raises(ValueError, match="nothing to rank"):
        metrics.label_ranking_precision([[0, 0], [np.nan, 0]], [[0.9, 0.2], [0.6, 0.4]])


def test_instance_scores_skip_unknown_truth_and_count_other_classes_as_novel():
    truth = [["a", None], ["novel", "c", "b"]]
    assert metrics.instance_accuracy(truth, ["a", "a", "novel", "novel", "a"]) == 0.5
    assert metrics.instance_accuracy(truth, ["a", "a", "novel", "novel", "a"], classes="ab") == 0.75
    assert metrics.novelty_auc(truth, [0.1, 1.0, 0.9, 0.3, 0.5], classes="ab") == 0.75
    with pytest.raises(ValueError, match="both novel and known"):
        metrics.novelty_auc(["a"], [0.5])


def test_bags_without_labels_do_not_inflate_the_ranking():
    assert metrics.label_ranking_precision([[1, 0], [0, 0]], [[0.1, 0.9], [0.5, 0.5]]) == 0.5


def test_digit_bags_share_no_image_and_hide_the_novel_digits():
    train, test = datasets.digit_bags()
    assert not set(map(bytes, train.instances)) & set(map(bytes, test.instances))
    assert train.class_names == tuple("23456789") and set(train.sizes) == {10}
    assert 0.1 < np.mean(train.truth == "novel") < 0.3


def test_novel_instances_fall_into_their_planted_groups():
    rng = np.random.default_rng(0)
    kinds = rng.choice(4, (40, 5), p=[0.25, 0.45, 0.22, 0.08])
    centres = 10 * rng.normal(size=(4, 12))
    bags, novelty = list(rng.normal(centres[kinds])), list((kinds > 0) * 0.9)
    # These kinds are scattered over the bags, so the parts of one are joined only if asked for.
    parts = np.array(mimljax.group_novel(bags, novelty).groups)
    assert metrics.purity(kinds[kinds > 0], parts[kinds > 0]) > 0.9
    found = mimljax.group_novel(bags, novelty, n_groups=3, ranked=False)
    assert np.count_nonzero(np.array(found.groups) != kinds - 1) <= 1
    for number, examples in enumerate(found.examples):
        assert len({bag for bag, _ in examples}) == 5
        assert all(kinds[int(bag), position] == number + 1 for bag, position in examples)
    assert mimljax.group_novel([np.ones((2, 1))], [[0.1, 0.2]]).examples == []
