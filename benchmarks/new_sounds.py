"""Sounds that no label names: does a group hold each, and do 100 answers teach it?"""

import argparse
import warnings

import numpy as np

import mimljax
from benchmarks import sound_sets
from benchmarks.data import SEEDS, summary
from benchmarks.new_species import best_group
from benchmarks.sound_sets import true_events
from benchmarks.timing import machine, print_table
from mimljax.bags.screening import in_classes
from mimljax.review.candidates import candidates_of

HIDDEN = {
    "spoken_digits": ("d7", "d8", "d9"),
    "nips4b": ("Cetcet_song", "Petpet_song", "Serser_song", "Sylcan_song", "Turmer_call"),
}


def answered(table, bags):
    """The true events stand in for a person, who names the class that fills most of the clip."""
    events = true_events(bags).query("event_label != 'other'")

    def answer(row):
        own = events[events.filename == row.bag]
        if row.instance == "":
            return "yes" if row.guess in set(own.event_label) else "no"
        start, end = float(row.start), float(row.end)
        shared = np.minimum(own.offset, end) - np.maximum(own.onset, start)
        heard = shared[shared >= np.minimum(own.offset - own.onset, end - start) / 2]
        totals = heard.groupby(own.event_label).sum()
        return f"new: {totals.idxmax()}" if len(totals) else "background"

    return table.assign(answer=list(map(answer, table.itertuples())))


def event_f1(model, bags, name):
    found = mimljax.event_table(mimljax.annotate(model, bags, likelihoods=False))
    truth = true_events(bags)
    return mimljax.metrics.event_scores(
        truth[truth.event_label == name], found[found.Class == name]
    )["f1"]


def run(train, test, hidden, seed):
    train = in_classes(train, tuple(name for name in train.class_names if name not in hidden))
    model = mimljax.MIMLClassifier(random_state=seed).fit(train)
    predictions = mimljax.annotate(model, train, use_labels=True, likelihoods=False)
    groups = candidates_of(predictions, seed=seed).groups
    table = answered(mimljax.review_table(predictions, groups=groups, seed=seed), train)
    model.fit(mimljax.with_answers(train, table))
    for name in hidden:
        f1, rank = best_group(train, name, groups)
        asked = (table.answer == f"new: {name}").sum()
        learned = {"same": event_f1(model, train, name), "new": event_f1(model, test, name)}
        yield {"f1": f1, "rank": rank, "asked": asked, **learned}


def rows(names, seeds):
    groups = "Best group's F1", "Its rank, by seed", "Questions on it"
    yield "Data", "Hidden", *groups, "Event F1, the same recordings", "Event F1, held out"
    for name in names:
        train, test = next(sound_sets.splits(name, sound_sets.read(name)))
        by_seed = [list(run(train, test, HIDDEN[name], seed)) for seed in seeds]
        for hidden, runs in zip(HIDDEN[name], zip(*by_seed, strict=True), strict=True):
            lists = (", ".join(str(one[key]) for one in runs) for key in ("rank", "asked"))
            yield name, hidden, summary(runs, "f1"), *lists, summary(runs, "same", "new")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=HIDDEN, default=HIDDEN)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print_table(rows(chosen.sets, chosen.seeds))
    print(f"\n{machine()}")
