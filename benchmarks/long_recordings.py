"""Events in short recordings, and in the same recordings joined into long files."""

import argparse
import dataclasses
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import mimljax
from benchmarks.data import read
from benchmarks.default_sets import NIPS4B, SPOKEN_DIGITS
from benchmarks.timing import machine, print_table

JOINED, WINDOW, RATE = 25, 0.5, 0.01


class Recordings(NamedTuple):
    train: mimljax.Bags
    test: mimljax.Bags
    truth: pd.DataFrame
    """The test bags' events: `filename`, `onset`, `offset` and `event_label`."""
    hop: float
    penalties: dict
    """For each value of `contexts`, a penalty that held-out training bags chose."""


def sound(source, training, penalties):
    bags, is_training = source.bags(), source.sheet().eval(training).to_numpy()
    return Recordings(bags[is_training], bags[~is_training], source.events(), source.hop, penalties)


def spoken_digits():
    return sound(SPOKEN_DIGITS, "split == 'train'", {False: 0.14, 2: 0.0044, 5: 0.00044})


def nips4b():
    return sound(NIPS4B, "fold == 0", {False: 0.028, 2: 0.28, 5: 0.28})


def hja():
    """Its segments have no times, so each is an event of its own, a second after the last."""
    bags = read("miml/hja_birdsong")
    is_training = np.random.default_rng(0).random(len(bags)) < 0.6
    onsets = positions(bags).astype(float)
    files = np.array(bags.ids)[bags.bag_of_instance]
    columns = {"filename": files, "onset": onsets, "offset": onsets + WINDOW}
    truth = pd.DataFrame(columns | {"event_label": bags.truth})
    penalties = {False: 0.0096, 2: 0.03, 5: 0.096}
    return Recordings(bags[is_training], bags[~is_training], truth, 1.0, penalties)


def positions(bags):
    return np.arange(len(bags.instances)) - bags.offsets[bags.bag_of_instance]


def scores(model, data, offsets):
    """Recall and precision, with the test rows cut into files at these offsets.

    An event counts if it overlaps one of its class. All are placed on one clock, which leaves a
    second between the short recordings.
    """
    test = data.test
    begins = test.offsets[:-1] * data.hop + np.arange(len(test))
    starts = begins[test.bag_of_instance] + positions(test) * data.hop
    files = mimljax.Bags.from_arrays(test.instances, np.diff(offsets))
    files = dataclasses.replace(files, columns={"start": starts.astype(str)})
    found = mimljax.event_table(mimljax.annotate(model, files), times=("start", WINDOW))
    onsets = found["File Offset (s)"].to_numpy()[:, None]
    ends = onsets + (found["End Time (s)"] - found["Begin Time (s)"]).to_numpy()[:, None]
    truth = data.truth[data.truth.filename.isin(test.ids)]
    truth = truth[truth.event_label.isin(test.class_names)]
    begin = truth.filename.map(dict(zip(test.ids, begins, strict=True)))
    overlaps = (onsets < (begin + truth.offset).to_numpy() - 1e-4) & (
        ends > (begin + truth.onset).to_numpy() + 1e-4
    )
    overlaps &= found["Class"].to_numpy()[:, None] == truth.event_label.to_numpy()
    return f"{overlaps.any(0).mean():.3f}, {overlaps.any(1).mean():.3f}"


def verdicts(model, data, has_times):
    """False alarms and recall of the labels of 300 files, each of ten random test recordings."""
    chosen = np.random.default_rng(0).integers(len(data.test), size=(300, 10))
    parts = data.test[chosen.ravel()]
    files = mimljax.Bags.from_arrays(parts.instances, np.diff(parts.offsets[::10]))
    if has_times:
        files = dataclasses.replace(files, columns={"start": positions(files).astype(str)})
    flagged, labels = model.predict(files) > 0, data.test.labels[chosen].any(1)
    return f"{flagged[~labels].mean():.3f}, {flagged[labels].mean():.2f}"


def rows(sets):
    events = "Events: short files", "Joined", "Joined from mid-recording"
    yield "Data", "`contexts`", "Rate", *events, "Labels of ten joined", "Without times"
    for load in sets:
        data = load()
        short = data.test.offsets
        joined = np.union1d(short[::JOINED], short[-1:])
        halfway = (short[:-1] + short[1:]) // 2
        unaligned = np.union1d(halfway[JOINED // 2 :: JOINED], short[[0, -1]])
        for contexts, penalty in data.penalties.items():
            settings = {"contexts": contexts, "penalty": penalty, "size_neutral": False}
            settings |= {} if contexts else {"novel_weight": 0.9}
            for rate in (None, RATE):
                model = mimljax.MIMLClassifier(
                    "linear", miss_rate=0, false_alarm_rate=rate, **settings
                )
                model.fit(data.train)
                cells = [scores(model, data, offsets) for offsets in (short, joined, unaligned)]
                cells += [verdicts(model, data, has_times) for has_times in (True, False)]
                yield load.__name__, contexts, rate, *cells


if __name__ == "__main__":
    sets = {load.__name__: load for load in (spoken_digits, nips4b, hja)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    warnings.filterwarnings("ignore", ".*where the training bags had", mimljax.BagWarning)
    print_table(rows([sets[name] for name in parser.parse_args().sets]))
    print(f"\n{machine()}")
