"""The clusterers on planted classes, and their parts against independent computations."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, directed_hausdorff
from sklearn.base import clone

import mimljax
from mimljax import BAMIC, BMCL, M3IC, SD, Bags, BagWarning, metrics
from mimljax.discovery import hausdorff, links, margins, medoids, partitions

TRUTH = np.arange(60) % 3


def planted(seed, shuffled=True):
    """Bags of six: three instances of the bag's class, and three of clutter."""
    rng = np.random.default_rng(seed)
    bags = rng.normal(size=(60, 6, 5))
    bags[:, :3] = 0.5 * bags[:, :3] + 6 * np.eye(5)[TRUTH][:, None]
    return [rng.permutation(bag) if shuffled else bag for bag in bags]


@pytest.mark.parametrize(
    "model",
    [BMCL(3), SD(3), BAMIC(3), BAMIC(3, distance="maximal"), M3IC(3)],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:1 of 61 bags are empty")
def test_planted_classes_are_found_predicted_and_saved(model, tmp_path):
    model = clone(model).set_params(scaling="shared")
    train, test = (planted(seed, shuffled=not isinstance(model, SD)) for seed in (0, 1))
    clusters = model.fit_predict(train)
    assert metrics.clustering_accuracy(TRUTH, clusters) == 1
    model.save(tmp_path / "model")
    for fitted in (model, mimljax.load(tmp_path / "model")):
        assert fitted.predict([*test, np.ones((0, 5))]).tolist() == [*clusters, -1]


def test_the_minimal_distance_finds_classes_that_share_no_clutter():
    bags = [bag[:3] for bag in planted(0, shuffled=False)]
    assert metrics.clustering_accuracy(TRUTH, BAMIC(3, distance="minimal").fit_predict(bags)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("scorer", ["linear", "boosted"])
def test_bmcl_repairs_a_start_that_is_30_percent_wrong(scorer):
    start = np.where(np.arange(60) < 18, (TRUTH + 1) % 3, TRUTH)
    model = BMCL(3, init=start, scorer=scorer, n_rounds=3).fit(planted(0))
    assert metrics.clustering_accuracy(TRUTH, model.labels_) >= 0.95
    assert metrics.clustering_accuracy(TRUTH, model.predict_proba(planted(1)).argmax(1)) >= 0.95
    chances = np.array(model.predict_instance_proba(planted(1, shuffled=False))).max(2)
    assert np.mean(chances.argmax(1) < 3) >= 0.95


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (BMCL(61), "61 clusters need.*are 60"),
        (BMCL(1), "negatives="),
        (BMCL(3, init=[0, 1, 3] * 20), "from 0 to 2"),
        (BAMIC(distance="cosine"), "distance must be"),
        (M3IC(1), "at least 2"),
    ],
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(planted(0))


@pytest.mark.parametrize("kind", [SD, BAMIC, M3IC])
def test_empty_and_identical_bags_are_reported(kind):
    with pytest.warns(BagWarning) as caught:
        clusters = kind(2).fit_predict([np.ones((0, 5)), *[np.ones((6, 5))] * 4])
    assert clusters.tolist() == [-1, 0, 0, 0, 0]
    assert ["are empty" in str(caught[0].message), "only 1 of" in str(caught[1].message)] == [
        True
    ] * 2


@pytest.mark.parametrize("kind", hausdorff.DISTANCES)
def test_hausdorff_distances_across_tiles(kind):
    rng = np.random.default_rng(0)
    first, second = (
        [rng.normal(50, 1, (n, 3)).astype(np.float32) for n in sizes]
        for sizes in ([1, 1500, 7, 600], [1000, 1, 30])
    )
    plain = {
        "minimal": lambda a, b: cdist(a, b).min(),
        "maximal": lambda a, b: max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0]),
        "average": lambda a, b: np.append(cdist(a, b).min(0), cdist(a, b).min(1)).mean(),
    }[kind]
    found = hausdorff.hausdorff(Bags.from_list(first), Bags.from_list(second), kind)
    np.testing.assert_allclose(found, [[plain(a, b) for b in second] for a in first], rtol=2e-6)


@pytest.mark.parametrize("seed", range(5))
def test_medoids_and_assignments_match_exhaustive_search(seed):
    points = np.random.default_rng(seed).normal(size=(8, 3))
    distances = cdist(points, points)
    best = min(distances[list(c)].min(0).sum() for c in itertools.combinations(range(8), 3))
    assert medoids.k_medoids(distances, 3, 10, seed)[1] == pytest.approx(best, rel=1e-12)

    every = np.array(list(itertools.product(range(3), repeat=8)))
    allowed = every[((every[..., None] == np.arange(3)).sum(1) >= [1, 2, 4]).all(1)]
    found = partitions.cheapest(points, np.array([1, 2, 4]))
    assert found.tolist() == allowed[points[np.arange(8), allowed].sum(1).argmin()].tolist()


def test_m3ic_reaches_a_local_minimum_of_the_stated_objective():
    bags = [bag / 3 - 0.3 for bag in planted(0, shuffled=False)[:12]]

    def objective(flat):
        w = flat.reshape(5, 3)
        widest = [max(3 / 2 * (max(x @ w) - np.mean(x @ w)) for x in bag) for bag in bags]
        return flat @ flat / 2 + 2 * np.mean([max(0, 1 - margin) for margin in widest])

    firsts = np.array([bag[0] for bag in bags])
    found = margins.descend(Bags.from_list(bags), firsts, TRUTH[:12], 3, C=2, fewest=1)
    assert found.objective == pytest.approx(objective(found.weights.ravel()), rel=1e-12)
    polished = minimize(
        objective, found.weights.ravel(), method="Nelder-Mead", options={"maxfev": 500}
    )
    assert found.objective == pytest.approx(polished.fun, rel=1e-3)


def test_pagerank_solves_its_linear_system():
    weights = np.triu(np.random.default_rng(0).random((8, 8)) ** 4, 1)
    weights[0] = 0  # A keypoint with no links.
    weights += weights.T
    steps = np.array([row / row.sum() if row.any() else np.full(8, 1 / 8) for row in weights])
    expected = np.linalg.solve(np.eye(8) - 0.85 * steps.T, np.full(8, 0.15 / 8))
    np.testing.assert_allclose(links.pagerank(sparse.csr_array(weights)), expected, atol=1e-6)


def test_clustering_scores_by_hand():
    truth, clusters = list("aaaabb"), [5, 5, 7, 7, 9, 9]
    assert metrics.clustering_accuracy(truth, clusters) == pytest.approx(4 / 6)
    assert metrics.purity(truth, clusters) == 1
    entropy = np.log(3) - 2 / 3 * np.log(2)
    assert metrics.nmi(truth, clusters) == pytest.approx((entropy / np.log(3)) ** 0.5)
    true_boxes = [[(0, 0, 2, 2)], [(9, 9, 10, 10), (0, 0, 3, 1)], [(0, 0, 1, 1)], []]
    assert metrics.corloc(true_boxes, [(0, 0, 2, 1), (0, 0, 2, 1), None, None]) == 1 / 3


def test_the_cluster_command(command, tmp_path):
    np.savez(
        tmp_path / "bags.npz",
        instances=np.concatenate(planted(0)),
        offsets=np.arange(0, 361, 6),
        labels=np.eye(3)[TRUTH],
    )
    arguments = "cluster", tmp_path / "bags.npz", "-k", 3, "-o", tmp_path / "out.csv"
    outcome = command(*arguments, "--save", tmp_path / "model")
    assert outcome.code == 0 and "Clustering accuracy  1.000" in outcome.out
    assert (tmp_path / "out.csv").read_text().splitlines()[:3] == ["bag,cluster", "0,0", "1,1"]
    assert "--method bamic" in command(*arguments, "--distance", "minimal").err
    wrong = command("predict", tmp_path / "model", tmp_path / "bags.npz", "-o", tmp_path / "p.csv")
    assert wrong.code == 1 and "mimljax fit" in wrong.err
