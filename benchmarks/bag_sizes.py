"""Bags of 100 in which a twentieth is shifted: who decides rightly, and at other sizes too."""

import argparse
import warnings

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.timing import machine, print_table
from mimljax import BagWarning, MIMLClassifier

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
            model = MIMLClassifier(**settings).fit(*bags(TRAINING_BAGS, SIZE, rng))
            X, y = bags(TEST_BAGS, SIZE, rng)
            right, auc = model.predict(X) == y, roc_auc_score(y, model.predict_proba(X)[:, 1])
            runs.append([right[y == 1].mean(), right[y == 0].mean(), auc])
        yield name.strip(), *cells(runs)


def resized():
    yield "Bags", "Test size", "False alarms at 0.5", "With the rate", "Recall with the rate"
    for name, stain in {"Independent instances": 0, "An offset for each bag": 0.3}.items():
        runs = {size: [] for size in (SIZE // 5, SIZE, 10 * SIZE)}
        for rng in map(np.random.default_rng, SEEDS):
            model = MIMLClassifier(bag_model="noisy_or", false_alarm_rate=RATE)
            model.fit(*bags(TRAINING_BAGS, SIZE, rng, stain))
            for size, own in runs.items():
                X, y = bags(TEST_BAGS, size, rng, stain)
                flagged, likely = model.predict(X), model.predict_proba(X)[:, 1] > 0.5
                own.append([likely[y == 0].mean(), flagged[y == 0].mean(), flagged[y == 1].mean()])
        for size, own in runs.items():
            yield name, f"{size:,}", *cells(own)


if __name__ == "__main__":
    parts = {"resized": resized, "deciding": deciding}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    warnings.filterwarnings("ignore", ".*where the training bags had", BagWarning)
    for part in parser.parse_args().parts:
        print_table(parts[part]())
    print(f"\n{machine()}")
