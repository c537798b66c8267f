"""All of HJA with its labels spoiled, or with some segments known. Scores use the clean labels."""

import argparse
import dataclasses
import functools

import numpy as np

from benchmarks.data import FOLDS, SEEDS, read, summary
from benchmarks.timing import machine, print_table
from mimljax import MIMLClassifier
from mimljax.estimators.evaluation import cross_validate
from mimljax.results.scores import scores


def dropped(rate, bags, rng):
    """Each label is left out with this chance."""
    return dataclasses.replace(bags, labels=bags.labels & (rng.random(bags.labels.shape) >= rate))


def unchecked(bags, rng):
    """Half the recordings were not checked for half the species."""
    halves = (rng.permutation(count) < count / 2 for count in bags.labels.shape)
    return dataclasses.replace(bags, unknown=np.outer(*halves))


def as_absent(bags, rng):
    return dataclasses.replace(unchecked(bags, rng), unknown=None)


def known(bags, rng):
    """500 segments in all, so a fold trains on about 450. None of them is scored."""
    listed = bags.label_sets
    agrees = [
        name in listed[bag] for name, bag in zip(bags.truth, bags.bag_of_instance, strict=True)
    ]
    chosen = np.isin(np.arange(len(agrees)), rng.choice(np.flatnonzero(agrees), 500, replace=False))
    return bags.with_known(np.where(chosen, bags.truth, None))


CASES = {
    "clean": (functools.partial(dropped, 0), {}),
    "3-dropped": (functools.partial(dropped, 0.03), {}),
    "10-dropped": (functools.partial(dropped, 0.1), {}),
    "10-dropped-unaware": (functools.partial(dropped, 0.1), {"miss_rate": 0}),
    "as-absent": (as_absent, {}),
    "unknown": (unchecked, {}),
    "known": (known, {}),
}
COLUMNS = "instance_accuracy", "macro_f1", "hamming_loss", "recall", "miss_rate"


def run(clean, spoil, settings, folds, seed):
    bags = spoil(clean, np.random.default_rng(seed))
    model = MIMLClassifier(random_state=seed, **settings)
    found, models = cross_validate(model, bags, folds, seed=seed, likelihoods=False)
    restored = dataclasses.replace(found.bags, labels=clean.labels, unknown=None)
    result = scores(dataclasses.replace(found, bags=restored))
    result["recall"] = found.bag_labels[clean.labels].mean()
    result["miss_rate"] = np.mean([model.settings_.get("miss_rate", 0) for model in models])
    return result


def rows(clean, cases, folds, seeds):
    yield "Labels", "Instance accuracy", "Macro F1", "Hamming", "Bag recall", "Estimated rate"
    for case in cases:
        yield case, summary([run(clean, *CASES[case], folds, seed) for seed in seeds], *COLUMNS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--folds", type=int, default=FOLDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    chosen, clean = parser.parse_args(), read("miml/hja_birdsong")
    print(machine())
    print_table(rows(clean, chosen.cases, chosen.folds, chosen.seeds))


if __name__ == "__main__":
    main()
