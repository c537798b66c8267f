"""Cross-validated accuracy of `MIMLClassifier`. Instance labels are used for scoring only."""

import argparse

import numpy as np

from benchmarks.data import FOLDS, SEEDS, read, summary
from benchmarks.timing import machine
from mimljax import MIMLClassifier, datasets
from mimljax.estimators.evaluation import annotate, cross_validate, scores

FILES = {
    "frost": "miml/letter_frost_novel.mat",
    "hja-novel": "miml/hja_novel.mat",
    "hja-all": "miml/hja_birdsong",
}
VARIANTS = {"default": {}, "plain": {"novel_weight": 1, "scaling": "standard"}}


def digit_scores(model, seed):
    """Bags share images, so folds by bag would leak. Each of ten draws splits the images."""
    draws = (datasets.digit_bags(test_share=0.1, seed=FOLDS * seed + draw) for draw in range(FOLDS))
    runs = [scores(annotate(model.fit(train), test, likelihoods=False)) for train, test in draws]
    return {name: np.mean([run[name] for run in runs]) for name in runs[0]}


def run(data, scorer, settings, seed):
    model = MIMLClassifier(scorer, random_state=seed, **settings)
    if data == "digits":
        return digit_scores(model, seed)
    return scores(cross_validate(model, read(FILES[data]), FOLDS, seed=seed, likelihoods=False)[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=[*FILES, "digits"], default=[*FILES, "digits"])
    parser.add_argument("--scorers", nargs="+", default=["rbf", "linear"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    chosen = parser.parse_args()
    print(f"{machine()}\n\n| Data | Model | Hamming loss | Instance accuracy | Novelty AUC |")
    print("| --- | --- | --- | --- | --- |")
    for data in chosen.data:
        for scorer in chosen.scorers:
            for variant in chosen.variants:
                runs = [run(data, scorer, VARIANTS[variant], seed) for seed in chosen.seeds]
                cells = summary(runs, "hamming_loss", "instance_accuracy", "novelty_auc")
                print(f"| {data} | {scorer}, {variant} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
