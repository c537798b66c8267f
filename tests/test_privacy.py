"""No training row can be read from the centres or the landmarks of a model file."""

import json
import zipfile

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mimljax import Bags, MIMLClassifier
from mimljax.learning import means
from mimljax.learning.centres import learn_centres
from mimljax.learning.miml.inputs import Scaled
from mimljax.model.scaling import Scaling

FIXED = {"penalty": 0.01, "width": 1, "scaling": "standard", "contexts": False, "novel_weight": 1}


def rows_of(kind):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(250, 30))
    return {
        "plain": rows,
        "tiny": rows[:10],
        "repeated": rows[:25].repeat(10, 0),
        "nearly repeated": rows[:25].repeat(10, 0) + 1e-4 * rows,
        "outliers": rows * np.where(np.arange(250) < 3, 15, 1)[:, None],
    }[kind]


def points_in(path):
    """The centres and the landmarks in the features' own units, read without the library."""
    with zipfile.ZipFile(path) as archive:

        def array(entry):
            return np.load(archive.open(entry["__array__"])) if "__array__" in entry else entry

        record = json.loads(archive.read("header.json"), object_hook=array)
    summary, scorer = record["centres"], record["scorer"]
    scaling = scorer["scaling"]
    return (
        summary["centres"] * summary["ranges"] + summary["origin"],
        scorer["basis"]["landmarks"] / scaling["factor"] + scaling["centre"],
    )


@pytest.mark.parametrize("kind", ["plain", "tiny", "repeated", "nearly repeated", "outliers"])
def test_a_file_holds_no_row_nor_a_near_copy(kind, tmp_path):
    rows = rows_of(kind)
    bags = rows.reshape(-1, 5, 30)
    labels = [{"jay"} if bag % 2 else {"wren"} for bag in range(len(bags))]
    MIMLClassifier("rbf", **FIXED).fit(list(bags), labels).save(tmp_path / "model")
    centres, landmarks = points_in(tmp_path / "model")
    # Two rows are about 7.7 apart.
    assert cdist(centres, rows).min() > 1.5 and cdist(landmarks, rows).min() > 1.5
    # A centre of six, less a landmark of five of them, must not leave the sixth.
    differences = (6 * centres[:, None] - 5 * landmarks).reshape(-1, 30)
    assert cdist(differences, rows).min() > 1


def test_means_have_five_members_or_more_and_share_none():
    """Each row has a column to itself, so a mean shows its members."""
    rows = np.eye(103, dtype=np.float32).repeat(2, 0)
    bags = Bags.from_arrays(rows, [2] * 103, np.arange(103) % 2)
    summary = learn_centres(bags, np.ones(103, bool), None, 0)
    for points in (summary.centres * summary.ranges + summary.origin, means.landmarks(rows, 20, 0)):
        is_member = points > 1e-6
        assert is_member.sum(1).min() >= 5 and is_member.sum(0).max() == 1
        np.testing.assert_allclose(points.sum(1), 1, rtol=1e-5)


def test_landmarks_do_not_depend_on_the_order_of_the_rows():
    rows = rows_of("plain").astype(np.float32)
    np.testing.assert_array_equal(means.landmarks(rows, 64, 0), means.landmarks(rows[::-1], 64, 0))


def test_a_rare_kind_of_five_keeps_its_centre():
    rows = np.random.default_rng(0).normal(size=(2000, 8))
    rows[::400, 0] += 12
    bags = Bags.from_arrays(rows, [10] * 200, np.arange(200) % 2)
    summary = learn_centres(bags, np.ones(200, bool), None, 0)
    centres = summary.centres * summary.ranges + summary.origin
    assert cdist(centres, [rows[::400].mean(0)]).min() < 1e-4


@pytest.mark.parametrize("count", [1, 3, 40, 60])
def test_width_is_in_squared_distances_between_instances_and_folds_share_a_shape(count):
    values = np.random.default_rng(0).normal(size=(64, 6))
    values[count:] = np.nan
    unscaled = Scaling(np.zeros(6), np.ones(6), None)
    first, again = (Scaled(unscaled, values, np.arange(count)).basis(48, 0.5, 0) for _ in range(2))
    mean_square = cdist(values[:count], values[:count], "sqeuclidean").mean()
    assert first.landmarks.shape == (48, 6)
    np.testing.assert_array_equal(first.landmarks, again.landmarks)
    if count > 1:
        assert first.delta == pytest.approx(0.5 * mean_square, rel=1e-4)


def test_a_kernel_still_separates_four_distinct_rows():
    corners = np.array([[0, 0], [1, 1], [0, 1], [1, 0]], float)
    bags, labels = list(np.tile(corners, (10, 1))[:, None]), ["same", "same", "odd", "odd"] * 10
    model = MIMLClassifier("rbf", **FIXED | {"penalty": 1e-3}).fit(bags, labels)
    assert list(model.predict(bags)) == labels
