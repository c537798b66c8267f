"""Cross-validated accuracy of `MIMLClassifier`, beside the same scorer on true instance labels."""

import argparse
import dataclasses
import itertools

import numpy as np

from benchmarks.data import FOLDS, SEEDS, read, summary
from benchmarks.timing import machine, print_table
from mimljax import Bags, MIMLClassifier, datasets, metrics
from mimljax.bags.folds import assign_folds
from mimljax.estimators.evaluation import annotate, cross_validate
from mimljax.results.scores import scores

FILES = {
    "hja-all": "miml/hja_birdsong",
    "hja-novel": "miml/hja_novel.mat",
    "frost": "miml/letter_frost_novel.mat",
}
PAPER = {
    "scorer": "rbf",
    "novel_weight": 1,
    "scaling": "standard",
    "miss_rate": 0,
    "size_neutral": False,
}
VARIANTS = {"default": {}, "paper": PAPER}
COLUMNS = "instance_accuracy", "novel_ruled_out", "macro_f1", "hamming_loss", "novelty_auc"


def splits(data, folds, seed):
    """Digit bags share images, so folds by bag would leak. Each draw splits the images."""
    if data == "digits":
        for draw in range(folds):
            yield datasets.digit_bags(test_share=0.1, seed=folds * seed + draw)
        return
    bags = read(FILES[data])
    fold_of = assign_folds(bags.labels, folds, seed=seed)
    yield from ((bags[fold_of != fold], bags[fold_of == fold]) for fold in range(folds))


def supervised(data, folds, seed):
    """Each instance that has a true label is a bag of its own. No other model sees those labels."""
    truth, guesses = [], []
    for train, test in splits(data, folds, seed):
        rows = np.flatnonzero([name is not None for name in train.truth])
        sets = [{name} & set(train.class_names) for name in train.truth[rows]]
        alone = Bags.from_arrays(train.instances[rows], np.ones(len(rows), int), sets)
        model = MIMLClassifier(novel=not all(sets), novel_weight=1, miss_rate=0, random_state=seed)
        truth += test.split(test.truth)
        guesses += test.split(
            np.concatenate(model.fit(alone).predict_instances(test.instances[:, None]))
        )
    return {
        score.__name__: score(truth, guesses, classes=train.class_names)
        for score in (metrics.instance_accuracy, metrics.macro_f1)
    }


def all_scores(predictions):
    """Where no scored instance is novel, the supervised limit never answers novel."""
    found = scores(predictions)
    if not predictions.truly_known_and_novel()[1].any():
        named = dataclasses.replace(predictions, novelty=None)
        found["novel_ruled_out"] = scores(named)["instance_accuracy"]
    return found


def run(data, variant, folds, seed):
    if variant == "supervised":
        return supervised(data, folds, seed)
    model = MIMLClassifier(random_state=seed, **VARIANTS[variant])
    if data != "digits":
        bags = read(FILES[data])
        return all_scores(cross_validate(model, bags, folds, seed=seed, likelihoods=False)[0])
    runs = [
        all_scores(annotate(model.fit(train), test, likelihoods=False))
        for train, test in splits(data, folds, seed)
    ]
    return {name: np.mean([run[name] for run in runs]) for name in runs[0]}


def rows(chosen):
    yield (
        "Data",
        "Model",
        "Instance accuracy",
        "Novel ruled out",
        "Macro F1",
        "Hamming",
        "Novelty AUC",
    )
    for data, variant in itertools.product(chosen.data, chosen.variants):
        runs = [run(data, variant, chosen.folds, seed) for seed in chosen.seeds]
        yield data, variant, summary(runs, *COLUMNS)


def main():
    parser, variants = argparse.ArgumentParser(description=__doc__), [*VARIANTS, "supervised"]
    parser.add_argument("--data", nargs="+", choices=[*FILES, "digits"], default=[*FILES, "digits"])
    parser.add_argument("--variants", nargs="+", choices=variants, default=variants)
    parser.add_argument("--folds", type=int, default=FOLDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    chosen = parser.parse_args()
    print(machine())
    print_table(rows(chosen))


if __name__ == "__main__":
    main()
