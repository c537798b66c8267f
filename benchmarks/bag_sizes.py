"""Large bags, and bags of another size than in training: who decides rightly."""

import argparse
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from benchmarks.timing import machine, print_table
from mimljax import BagWarning, MILBoostClassifier, MIMLClassifier

FEATURES, SIZE, SHARE, SHIFT, TRAINING_BAGS, TEST_BAGS, RATE = 10, 100, 0.05, 3, 200, 1000, 0.05
SEEDS = range(100, 105)
MODELS = {
    "`noisy_or`": {"bag_model": "noisy_or"},
    "`generalised_mean`": {"bag_model": "generalised_mean"},
    "The same, `sharpness=5`": {"bag_model": "generalised_mean", "sharpness": 5},
    "`log_sum_exp`": {"bag_model": "log_sum_exp"},
    "The same, `sharpness=5` ": {"bag_model": "log_sum_exp", "sharpness": 5},
    "`attention`": {"bag_model": "attention"},
}
BLOB_SEEDS = range(3)
BLOB_MODELS = {
    "`label_set`": MIMLClassifier("linear", contexts=False),
    "`contexts=2`": MIMLClassifier("linear", contexts=2),
    "`contexts=5`": MIMLClassifier("linear", contexts=5),
    "Two single labels": MIMLClassifier("linear", bag_model="label_set"),
    "`novel=False`": MIMLClassifier("linear", novel=False, contexts=False),
    **{
        f"`{name}`": MIMLClassifier("linear", bag_model=name)
        for name in ("noisy_or", "generalised_mean", "log_sum_exp", "attention")
    },
    "The booster": MILBoostClassifier(),
}
DIRECTIONS = np.random.default_rng(0).normal(size=(3, 8))
CENTRES = 4 * DIRECTIONS / np.linalg.norm(DIRECTIONS, axis=1, keepdims=True)


def bags(count, size, rng, stain=0.0):
    """With a `stain`, all of a bag's instances share an offset of that deviation."""
    instances = rng.standard_normal((count, size, FEATURES), np.float32)
    instances += stain * rng.standard_normal((count, 1, FEATURES), np.float32)
    instances[1::2, : round(SHARE * size), 0] += SHIFT
    return list(instances), np.arange(count) % 2


def cells(runs):
    return [f"{own.mean():.2f} ({own.min():.2f} to {own.max():.2f})" for own in np.transpose(runs)]


def deciding():
    yield "Bag model", "Positives right", "Negatives right", "AUC"
    for name, settings in MODELS.items():
        runs = []
        for rng in map(np.random.default_rng, SEEDS):
            model = MIMLClassifier("rbf", **settings).fit(*bags(TRAINING_BAGS, SIZE, rng))
            X, y = bags(TEST_BAGS, SIZE, rng)
            right, auc = model.predict(X) == y, roc_auc_score(y, model.predict_proba(X)[:, 1])
            runs.append([right[y == 1].mean(), right[y == 0].mean(), auc])
        yield name.strip(), *cells(runs)


def blobs(name, sizes, each, rng):
    """Bags of normal instances. A class that a bag has moves `each` of them to its centre."""
    classes = 1 if name == "Two single labels" else 3
    labels = rng.random((len(sizes), classes)) < 0.35
    instances = [rng.standard_normal((size, 8), np.float32) for size in sizes]
    for bag, present in zip(instances, labels, strict=True):
        moved = np.flatnonzero(present).repeat(each)[: len(bag)]
        bag[: len(moved)] += CENTRES[moved]
    return instances, labels


def fitted_to_blobs(name, sizes, rng, rate=None):
    X, labels = blobs(name, sizes, 2, rng)
    y = labels[:, 0] if name == "Two single labels" else labels
    if name == "`novel=False`":  # The background is then a class that every bag has.
        y = np.column_stack([labels, np.ones(len(X), bool)])
    model = clone(BLOB_MODELS[name])
    if rate is not None:  # Fixed settings keep the parts with a rate quick.
        fixed = {"n_rounds": 60} if name == "The booster" else {"penalty": 0.0075}
        model.set_params(false_alarm_rate=rate, **fixed)
    return model.fit(X, y)


def alarms_and_recall(name, model, size, each, rng):
    X, labels = blobs(name, [size] * min(2000, 300_000 // size), each, rng)
    flagged = model.predict(X).reshape(len(X), -1)[:, :3]
    return flagged[~labels].mean(), flagged[labels].mean()


def pairs(runs):
    return [f"{alarms:.3f}, {recall:.2f}" for alarms, recall in np.mean(runs, 0)]


def on_blobs(training_sizes, rate, tests):
    """Each test is a size, and the number of instances of each class that a bag has."""
    yield "Bag model", *(f"{each} in {size:,}" for size, each in tests)
    for name in BLOB_MODELS:
        runs = []
        for rng in map(np.random.default_rng, BLOB_SEEDS):
            model = fitted_to_blobs(name, training_sizes(rng), rng, rate)
            runs.append([alarms_and_recall(name, model, *test, rng) for test in tests])
        yield name, *pairs(runs)


def ten_times():
    return on_blobs(lambda _: [20] * 400, None, [(20, 2), (200, 20), (200, 2)])


def with_a_rate():
    return on_blobs(lambda _: [20] * 400, RATE, [(4, 1), (20, 2), (200, 20), (200, 2), (1000, 2)])


def wide_range():
    def sizes(rng):
        return np.geomspace(8, 300, 400).round().astype(int)[rng.permutation(400)]

    return on_blobs(sizes, RATE, [(4, 1), (10, 2), (50, 2), (280, 2)])


def resized():
    yield "Bags", "Test size", "False alarms at 0.5", "With the rate", "Recall with the rate"
    for name, stain in {"Independent instances": 0, "An offset for each bag": 0.3}.items():
        runs = {size: [] for size in (SIZE // 5, SIZE, 10 * SIZE)}
        for rng in map(np.random.default_rng, SEEDS):
            model = MIMLClassifier("linear", bag_model="noisy_or", false_alarm_rate=RATE)
            model.fit(*bags(TRAINING_BAGS, SIZE, rng, stain))
            for size, own in runs.items():
                X, y = bags(TEST_BAGS, size, rng, stain)
                flagged, likely = model.predict(X), model.predict_proba(X)[:, 1] > 0.5
                own.append([likely[y == 0].mean(), flagged[y == 0].mean(), flagged[y == 1].mean()])
        for size, own in runs.items():
            yield name, f"{size:,}", *cells(own)


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (ten_times, with_a_rate, wide_range, resized, deciding)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    warnings.filterwarnings("ignore", ".*where the training bags had", BagWarning)
    warnings.filterwarnings("ignore", "Too few negatives", BagWarning)  # Of the background.
    for part in parser.parse_args().parts:
        print_table(parts[part]())
    print(f"\n{machine()}")
