"""Thresholds set on training bags, scored on held-out recordings of all of HJA."""

import argparse
import itertools

import numpy as np

from benchmarks.data import FOLDS, SEEDS, read, summary
from benchmarks.imperfect_labels import dropped
from benchmarks.timing import machine, print_table
from mimljax import MIMLClassifier, cross_validate


def run(bags, scorer, rate, missed, folds, seed):
    """Trained with some labels missed, and scored on them all."""
    listed = dropped(missed, bags, np.random.default_rng(seed))
    model = MIMLClassifier(scorer, false_alarm_rate=rate, random_state=seed)
    flagged = cross_validate(model, listed, folds, seed=seed, likelihoods=False)[0].bag_labels
    alarms, hits = flagged & ~bags.labels, flagged & bags.labels
    return {
        "false_alarms": alarms.sum() / (~bags.labels).sum(),
        "worst": (alarms.sum(0) / (~bags.labels).sum(0)).max(),
        "recall": hits.sum() / bags.labels.sum(),
        "by_species": (hits.sum(0) / bags.labels.sum(0)).mean(),
    }


def rows(bags, chosen):
    yield "Missed", "Rate", "False alarms", "Of the worst species", "Recall", "Mean over species"
    for missed, rate in itertools.product(chosen.missed, chosen.rates):
        runs = [
            run(bags, chosen.scorer, rate or None, missed, chosen.folds, seed)
            for seed in chosen.seeds
        ]
        yield missed, rate or "None", summary(runs, *runs[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scorer", default="linear")
    parser.add_argument("--rates", nargs="+", type=float, default=[0.01, 0.05, 0], help="0 is none")
    parser.add_argument("--missed", nargs="+", type=float, default=[0, 0.1])
    parser.add_argument("--folds", type=int, default=FOLDS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    chosen, bags = parser.parse_args(), read("miml/hja_birdsong")
    print(machine())
    print_table(rows(bags, chosen))


if __name__ == "__main__":
    main()
