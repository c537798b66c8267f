"""100 answers to our questions against 100 random ones, with true labels in place of a person."""

import argparse
import warnings

import numpy as np
import pandas as pd

import mimljax
from benchmarks.data import SIX_SPECIES, read, without
from benchmarks.timing import machine, print_table
from mimljax.bags.folds import assign_folds

ANSWERS, FOLDS = 100, 3


def answered(table, bags):
    """A segment with no true label is background, as is one whose species its bag does not list."""

    def answer(row):
        bag = bags.ids.index(row.bag)
        if row.instance == "":
            return "yes" if row.guess in sets[bag] else "no"
        name = bags.truth[bags.offsets[bag] + int(row.instance)]
        return f"new: {name}" if name in sets[bag] else "novel"  # So that one answer is enough.

    sets = bags.label_sets
    return table.assign(answer=list(map(answer, table.itertuples())))


def at_random(bags, seed):
    rows = np.random.default_rng(seed).choice(len(bags.instances), ANSWERS, replace=False)
    owners = bags.bag_of_instance[rows]
    ids = [bags.ids[bag] for bag in owners]
    return pd.DataFrame({"bag": ids, "instance": rows - bags.offsets[owners]})


def models(true, given, seed):
    """Each is the default model, trained on the `given` labels and some answers."""

    def fitted(*tables):
        bags = mimljax.with_answers(given, *(answered(table, true) for table in tables))
        return mimljax.MIMLClassifier(random_state=seed).fit(bags)

    yield "None", (start := fitted())
    yield "Random", fitted(at_random(true, seed))
    predictions = mimljax.annotate(start, given, use_labels=True, likelihoods=False)
    yield "Ours", fitted(mimljax.review_table(predictions, n_questions=ANSWERS, seed=seed))


def held_out_labels(bags, hidden, seed):
    folds, labels = assign_folds(bags.labels, FOLDS, seed=seed), {}
    for fold in range(FOLDS):
        train, rows = bags[folds != fold], folds[bags.bag_of_instance] == fold
        for kind, model in models(train, without(train, hidden), seed + fold):
            own = labels.setdefault(kind, np.empty(len(rows), object))
            own[rows] = np.concatenate(model.predict_instances(bags[folds == fold]))
    return labels


def scores(bags, hidden, labels):
    """A segment with no true label is background, so any species given to it is a mistake."""
    truth = np.array([name or "novel" for name in bags.truth], object)
    found, there = labels == hidden, truth == hidden
    hits = (found & there).sum()
    with np.errstate(invalid="ignore"):
        own = hits / found.sum(), hits / there.sum(), 2 * hits / (found.sum() + there.sum())
    return *own, mimljax.metrics.macro_f1(truth, labels)


def cells(values):
    return ["-" if np.isnan(value) else f"{value:.3f}" for value in values]


def rows(bags, species, seed):
    yield "Hidden", "Answers", "Its precision", "Its recall", "Its F1", "Macro F1, all species"
    results = {}
    for number in species:
        hidden = bags.class_names[number - 1] if number else None
        for kind, labels in held_out_labels(bags, hidden, seed + FOLDS * number).items():
            own = scores(bags, hidden, labels)
            yield hidden or "None", kind, *cells(own)
            if hidden:
                title = "The six" if number in SIX_SPECIES else "The others"
                results.setdefault((title, kind), []).append(own)
    for names, own in results.items():
        yield *names, *cells(pd.DataFrame(own).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--species", nargs="+", type=int, default=range(14), help="from 1; 0 hides none"
    )
    parser.add_argument("--seed", type=int, default=0)
    chosen, bags = parser.parse_args(), read("miml/hja_birdsong")
    warnings.filterwarnings("ignore", ".*is a new class")
    print(machine())
    print_table(rows(bags, chosen.species, chosen.seed))


if __name__ == "__main__":
    main()
