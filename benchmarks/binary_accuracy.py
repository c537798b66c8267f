"""Cross-validated accuracy on the classic multi-instance sets, on birds, and on rare instances."""

import argparse
import itertools
import warnings

import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from benchmarks.data import FOLDS, SEEDS, read, summary
from benchmarks.timing import machine
from mimljax import BagWarning, MILBoostClassifier, MIMLClassifier
from mimljax.estimators.evaluation import cross_validate
from mimljax.results.scores import scores

FILES = {
    "Elephant": "mil/elephant.csv",
    "Fox": "mil/fox.data",
    "Musk1": "mil/musk1.csv",
    "Musk2": "mil/musk2.csv",
    "Thioredoxin": "mil/thioredoxin.arff",
}
MODELS = {
    "MIL-Boost": lambda seed: MILBoostClassifier(random_state=seed),
    "RBF noisy-OR": lambda seed: MIMLClassifier("rbf", bag_model="noisy_or", random_state=seed),
    "RBF generalised mean": lambda seed: MIMLClassifier(
        "rbf", bag_model="generalised_mean", random_state=seed
    ),
    "RBF label set": lambda seed: MIMLClassifier("rbf", random_state=seed),
}
RIVALS_ON_MUSK1 = ("RBF noisy-OR", "RBF generalised mean")
NEEDLE_SEEDS = range(10)
NEEDLE_FEATURES = (4, 10, 30)


def binary_scores(model, bags, seed):
    y = bags.labels[:, 0].astype(int)
    folds = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
    chance = cross_val_predict(model, bags, y, cv=folds, method="predict_proba")[:, 1]
    return {
        "accuracy": accuracy_score(y, chance > 0.5),
        "balanced": balanced_accuracy_score(y, chance > 0.5),
        "auc": roc_auc_score(y, chance),
    }


def classic():
    print("| Data | Model | Accuracy | Balanced accuracy | AUC |\n| --- | --- | --- | --- | --- |")
    for data, file in FILES.items():
        bags = read(file)
        for name in ("MIL-Boost", *(RIVALS_ON_MUSK1 if data == "Musk1" else ())):
            runs = [binary_scores(MODELS[name](seed), bags, seed) for seed in SEEDS]
            print(
                f"| {data} | {name} | {summary(runs, 'accuracy', 'balanced', 'auc')} |", flush=True
            )


def birds():
    print("| Model | Hamming loss | Label-ranking AP |\n| --- | --- | --- |")
    bags = read("miml/birds/miml_birds.arff")
    warnings.simplefilter("ignore", BagWarning)  # Five bags are left out of training, but scored.
    for name in ("RBF label set", "RBF noisy-OR"):
        runs = [
            scores(cross_validate(MODELS[name](seed), bags, FOLDS, seed=seed, likelihoods=False)[0])
            for seed in SEEDS
        ]
        print(
            f"| {name} | {summary(runs, 'hamming_loss', 'label_ranking_precision')} |", flush=True
        )


def needle_bags(rng, features, shift):
    """100 bags of 1,000. In odd bags the first instance is shifted along the first feature."""
    instances, y = rng.normal(size=(100, 1000, features)), np.arange(100) % 2
    instances[y == 1, 0, 0] += shift
    return instances, y


def needle_scores(seed, features, shift):
    rng = np.random.default_rng([seed, features, shift > 0])
    model = MILBoostClassifier(random_state=seed).fit(*needle_bags(rng, features, shift))
    instances, y = needle_bags(rng, features, shift)
    chances = np.array(model.predict_instance_proba(instances[y == 1]))[..., 1]
    return {
        "auc": roc_auc_score(y, model.predict_proba(instances)[:, 1]),
        "first": np.mean(chances[:, 0] > chances[:, 1:].max(1)),  # A tie is not first.
        "limit": roc_auc_score(y, (shift * instances[..., 0]).max(1)),
    }


def needle():
    print("| Features | Shift | Bag AUC | Ranked first | Limit of AUC | Lowest AUC |")
    print("| --- " * 6 + "|")
    for features, shift in itertools.product(NEEDLE_FEATURES, (6, -6)):
        runs = [needle_scores(seed, features, shift) for seed in NEEDLE_SEEDS]
        cells, lowest = summary(runs, "auc", "first", "limit"), min(run["auc"] for run in runs)
        print(f"| {features} | {shift:+} | {cells} | {lowest:.3f} |", flush=True)


def main():
    parts = {"classic": classic, "birds": birds, "needle": needle}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().parts
    print(machine())
    for name in chosen:
        print()
        parts[name]()


if __name__ == "__main__":
    main()
