"""The held-out losses by which the search compares its trials."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from mimljax import Bags
from mimljax.learning.miml.errors import log_losses, ranking_losses


def labelled(labels):
    return Bags.from_list(len(labels) * [np.zeros((1, 1))], labels)


@pytest.mark.parametrize("seed", range(5))
def test_the_means_are_scikit_learns_with_ties_weights_and_unknown_labels(seed):
    rng = np.random.default_rng(seed)
    probabilities, weights = rng.random((60, 3)).round(1), rng.random(60)
    labels, weights = rng.random((60, 3)) < probabilities, weights / weights.mean()
    is_checked = rng.random((60, 3)) < 0.8
    bags = labelled(np.where(is_checked, labels, np.nan))
    aucs, sums = [], []
    for y, p, rows in zip(labels.T, probabilities.T, is_checked.T, strict=True):
        aucs.append(roc_auc_score(y[rows], p[rows], sample_weight=weights[rows]))
        mixed = 0.995 * p + 0.005 * y
        sums.append(log_loss(y[rows], mixed[rows], sample_weight=weights[rows], normalize=False))
    assert ranking_losses(probabilities, bags, weights).mean() == pytest.approx(1 - np.mean(aucs))
    assert log_losses(probabilities, bags, weights).sum() == pytest.approx(np.mean(sums))


def test_the_ranking_losses_vary_as_the_auc_does_between_samples():
    rng, aucs, variances = np.random.default_rng(0), [], []
    labels = np.arange(200)[:, None] < 40
    bags = labelled(labels)
    for _ in range(1000):
        losses = ranking_losses(labels + rng.normal(size=(200, 1)), bags, np.ones(200))
        aucs.append(losses.mean())
        variances.append(losses.var(ddof=1) / 200)
    assert np.mean(variances) == pytest.approx(np.var(aucs), rel=0.15)


def test_a_class_on_every_bag_or_on_none_has_no_ranking():
    labels = np.array([[1, 0, 1], [1, 0, 0]])
    probabilities = np.array([[0.1, 0.9, 0.8], [0.9, 0.1, 0.2]])
    assert ranking_losses(probabilities, labelled(labels), np.ones(2)).tolist() == [0, 0]
    alike = labelled(labels[:, :2])
    assert ranking_losses(probabilities[:, :2], alike, np.ones(2)).tolist() == [0.5, 0.5]
