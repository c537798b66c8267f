"""Unfamiliarity, the model's memory of its training bags, and groups that look like a class."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import mimljax
from mimljax import Bags, MIMLClassifier
from mimljax.bags.rows import as_rows
from mimljax.learning.centres import learn_centres
from mimljax.model import fingerprints
from tests.planted import QUICK, birds

FILES = Path(__file__).parent / "files"


def centres_of(rows, size=10, groups=None):
    count = len(rows) // size
    bags = Bags.from_arrays(rows, [size] * count, np.arange(count) % 2)
    used = np.ones(count, bool)
    return learn_centres(bags, used, groups, 0)


def test_a_louder_jay_is_a_sure_jay_and_unfamiliar(tmp_path):
    model, bag = MIMLClassifier(**QUICK).fit(birds()), [np.array([[5.0, 0, 0], [20, 0, 0]])]
    assert model.predict_instances(bag)[0].tolist() == ["jay", "jay"]
    assert model.novelty_scores(bag)[0][1] < 0.01
    usual, loud = model.unfamiliarity_scores(bag)[0]
    assert usual < 1 and loud > 5
    model.save(tmp_path / "model")
    assert mimljax.load(tmp_path / "model").unfamiliarity_scores(bag)[0].tolist() == [usual, loud]
    assert [len(own) for own in model.unfamiliarity_scores([np.zeros((0, 3)), *bag])] == [0, 2]


def test_the_score_is_the_distance_to_the_nearest_centre_and_one_in_100_is_above_1():
    rng = np.random.default_rng(0)
    rows, new = (rng.normal(size=(count, 8)) * np.logspace(-3, 4, 8) for count in (20_000, 5000))
    summary = centres_of(rows)
    assert 250 <= len(summary.centres) <= 256
    offsets = (new[:500, None] - summary.origin) / summary.ranges - summary.centres
    expected = np.sqrt((offsets**2).sum(2).min(1)) / summary.radius
    np.testing.assert_allclose(summary.scores(as_rows(new[:500])), expected, rtol=1e-5)
    assert np.mean(summary.scores(as_rows(new)) > 1) == pytest.approx(0.01, abs=0.005)


def test_with_groups_a_new_site_is_the_yardstick():
    rng, sites = np.random.default_rng(0), np.arange(120) // 10
    rows = rng.normal(size=(1200, 8)) + 5 * rng.normal(size=(12, 8))[sites.repeat(10)]
    assert centres_of(rows, groups=sites).radius > 3 * centres_of(rows).radius


def test_constant_columns_repeats_outliers_and_huge_values():
    rows = np.column_stack([np.tile(np.arange(100.0), 20), np.full(2000, 7.0)])
    scores = centres_of(rows).scores(as_rows(np.array([[50, 7], [0, 70], [150, 7], [3e38, -3e38]])))
    assert scores[0] <= 1 and (scores[1:] > 5).all() and np.isfinite(scores).all()
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    rows[0, 0] = 1e9
    assert centres_of(rows).scores(as_rows(np.array([[10.0, 0]])))[0] > 5


@pytest.mark.parametrize("name", ["rbf", "milboost"])
def test_an_older_file_says_that_it_needs_refitting(name, tmp_path):
    mimljax.load(FILES / f"version1-{name}.mimljax").save(tmp_path / "again")
    model = mimljax.load(tmp_path / "again")
    with pytest.raises(ValueError, match="Refit it"):
        model.unfamiliarity_scores(birds())
    found = mimljax.annotate(model, birds(), likelihoods=False)
    assert found.unfamiliarity is found.trained_on is model.thresholds_ is None


def test_a_bag_is_known_by_its_features_in_any_order():
    bags = birds()
    changed = bags[1] + [0, 0, 1e-3]
    asked = [bags[0][::-1].astype(np.float32), changed, bags[2][1:], bags[3][:, ::-1], bags[4]]
    found = mimljax.annotate(MIMLClassifier(**QUICK).fit(bags), asked)
    assert found.trained_on.tolist() == [True, False, False, False, True]


def test_fingerprints_are_bounded_and_are_those_of_format_version_3():
    def mixed(word):
        for _ in range(2):
            word = (word ^ word >> 32) * 0x9E3779B97F4A7C15 % 2**64
        return word

    one, two = 0x3F800000, 0x40000000
    row = mixed((one * (mixed(1) | 1) + two * (mixed(3) | 1) + 0x9E3779B97F4A7C15) % 2**64)
    bag = Bags.from_list([[[1, -0.0, 2], [1, 0, 2]]])
    assert fingerprints.fingerprints(bag).tolist() == [2 * row % 2**64]
    many = Bags.from_arrays(np.arange(5000.0)[:, None], np.ones(5000, int))
    assert len(fingerprints.sample_of(fingerprints.fingerprints(many))) == 4096


def planted_species(seed, species=1, size=12):
    """Broad background in every bag, and each species as half of eight bags."""
    rng, truth = np.random.default_rng(seed), np.zeros((30 + 8 * species, size), int)
    truth[30:, : size // 2] = 1 + np.arange(8 * species)[:, None] // 8
    centres = np.vstack([np.zeros(20), 2 * rng.normal(size=(species, 20))])
    return rng.normal(centres[truth], np.where(truth, 0.4, 1)[..., None]), truth.ravel()


def f1_of_each_group(found, is_member):
    groups = np.concatenate(found.groups)
    return 2 * np.bincount(groups, is_member) / (np.bincount(groups) + is_member.sum())


@pytest.mark.parametrize("seed", range(3))
def test_a_species_ranks_above_the_background_unless_sizes_are_asked_for(seed):
    bags, truth = planted_species(seed)
    novelty = np.ones(len(truth))
    for count in (None, 4):
        found = mimljax.group_novel(bags, novelty, n_groups=count)
        assert f1_of_each_group(found, truth == 1)[0] > 0.95
        assert all(truth[12 * int(bag) + row] == 1 for bag, row in found.examples[0])
    ranked, by_size = (
        np.concatenate(mimljax.group_novel(bags, novelty, ranked=is_ranked).groups)
        for is_ranked in (True, False)
    )
    assert np.bincount(by_size).tolist() == sorted(np.bincount(ranked), reverse=True)
    assert mimljax.metrics.clustering_accuracy(ranked, by_size) == 1


def test_there_may_be_more_than_twelve_species():
    bags, truth = planted_species(0, species=18)
    found = mimljax.group_novel(bags, 1.0 * (truth > 0))
    groups = np.concatenate(found.groups)[truth > 0]
    assert mimljax.metrics.clustering_accuracy(truth[truth > 0], groups) > 0.95


@pytest.mark.parametrize(
    "shape", [(1, 1, 3), (2, 2, 1), (40, 1, 3), (1, 600, 3), (30, 5, 80)], ids=str
)
@pytest.mark.parametrize("spread", [0, 1])
def test_any_novel_instances_can_be_ranked(shape, spread):
    bags = spread * np.random.default_rng(0).normal(size=shape)
    found = mimljax.group_novel(bags, np.ones(shape[:2]))
    assert set(np.concatenate(found.groups)) == set(range(len(found.examples)))
    assert spread or len(found.examples) == 1


def test_a_model_keeps_no_hold_on_its_training_data():
    bags, probe = birds(400), birds(5, seed=1)
    expected = MIMLClassifier(**QUICK).fit(bags).unfamiliarity_scores(probe)
    model = MIMLClassifier(**QUICK).fit(bags)
    bags.instances[:], bags.labels[:] = 0, False
    pickled = pickle.dumps(model)
    assert len(pickled) < bags.instances.nbytes / 2
    found = pickle.loads(pickled).unfamiliarity_scores(probe)
    np.testing.assert_array_equal(np.concatenate(found), np.concatenate(expected))
