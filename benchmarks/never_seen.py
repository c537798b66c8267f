"""Each class in turn is kept out of every training bag. Which score finds it in the test bags?"""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.data import SEEDS, has_data, read, summary, without
from benchmarks.timing import machine, print_table
from mimljax import MIMLClassifier, datasets
from mimljax.bags.folds import assign_folds


def digit_splits(seed):
    """Each has one more digit in training that no label names, so that there is a novel class."""
    for digit in range(10):
        train, test = datasets.digit_bags(novel=(), seed=10 * seed + digit)
        yield str(digit), without(train, str((digit + 1) % 10)), test


def song_splits(seed):
    bags = read("miml/hja_birdsong")
    is_test = assign_folds(bags.labels, 3, seed=seed) == 0
    return ((name, bags[~is_test], bags[is_test]) for name in bags.class_names)


def run(splits, seed):
    areas = []
    for name, train, test in splits(seed):
        train = without(train[~train.labels[:, train.class_names.index(name)]], name)
        # Unfamiliarity does not depend on the scorer, so the quickest one serves.
        model = MIMLClassifier(
            "linear", penalty=0.01, novel_weight=0.9, miss_rate=0, random_state=seed
        )
        model.fit(train)
        scored = np.array([own is not None for own in test.truth])
        if (is_unseen := test.truth[scored] == name).any():
            scores = model.unfamiliarity_scores(test), model.novelty_scores(test)
            areas.append([roc_auc_score(is_unseen, np.concatenate(own)[scored]) for own in scores])
    (mean, novelty), (worst, worst_novelty) = np.mean(areas, 0), np.min(areas, 0)
    return {"mean": mean, "worst": worst, "novelty": novelty, "worst_novelty": worst_novelty}


def rows():
    yield "Data", "Unfamiliarity, mean AUC", "Worst class", "Novelty, mean AUC", "Worst class"
    cases = {"Digit bags": digit_splits} | ({"All of HJA": song_splits} if has_data() else {})
    for name, splits in cases.items():
        runs = [run(splits, seed) for seed in SEEDS]
        yield name, summary(runs, *runs[0])


if __name__ == "__main__":
    print(machine())
    print_table(rows())
