"""The data sets on which the defaults are measured, each as splits into training and test bags."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import data, patches
from mimljax import Bags, datasets
from mimljax.bags.folds import assign_folds


class Split(NamedTuple):
    train: Bags
    test: Bags
    truth: np.ndarray | None
    """Which classes each test instance has, `[instances, C]`. A row of NaN is not scored."""


def _named_truth(bags: Bags) -> np.ndarray | None:
    if bags.truth is None:
        return None
    has_class = bags.truth[:, None] == np.array(bags.class_names, object)
    is_scored = np.array([name is not None for name in bags.truth])
    return np.where(is_scored[:, None], has_class, np.nan)


def _folds(file: str, count: int) -> Iterator[Split]:
    bags = data.read(file)
    fold_of = assign_folds(bags.labels, count, seed=0)
    for fold in range(count):
        test = bags[fold_of == fold]
        yield Split(bags[fold_of != fold], test, _named_truth(test))


def _digits() -> Iterator[Split]:
    """Digit bags share images, so folds by bag would leak. Each draw splits the images."""
    for seed in range(3):
        train, test = datasets.digit_bags(seed=seed)
        yield Split(train, test, _named_truth(test))


def _patches() -> Iterator[Split]:
    loaded = patches.load()
    for train, test, truth in patches.slide_folds(loaded):
        train_bags, test_bags = (
            Bags.from_list(part.bags(loaded.instances), part.labels[:, None], class_names=["found"])
            for part in (train, test)
        )
        yield Split(train_bags, test_bags, 1.0 * truth[:, None])


class Sound(NamedTuple):
    """Recordings as embeddings of their windows."""

    folder: str
    encoder: str
    hop: float
    window: float = 0.5

    def sheet(self) -> pd.DataFrame:
        return pd.read_csv(data.path(f"sound/{self.folder}/labels.csv"), keep_default_na=False)

    def events(self) -> pd.DataFrame:
        return pd.read_csv(data.path(f"sound/{self.folder}/truth.csv"))

    def bags(self) -> Bags:
        sheet, folder = self.sheet(), data.path(f"sound/{self.folder}/{self.encoder}")
        windows = [np.load((folder / name).with_suffix(".npy")) for name in sheet.filename]
        sets = [set(cell.split(";")) - {""} for cell in sheet.labels]
        names = sorted(set().union(*sets))
        return Bags.from_list(windows, sets, class_names=names, ids=list(sheet.filename))

    def truth(self, bags: Bags) -> np.ndarray:
        """A window has an event's class if they share half of the shorter one."""
        truth, events = np.zeros((len(bags.instances), len(bags.class_names))), self.events()
        events = events[events.event_label.isin(bags.class_names)]
        of_bag = dict(zip(bags.ids, bags.split(truth), strict=True))
        for name, onset, offset, label in events[events.filename.isin(bags.ids)].to_numpy():
            starts = self.hop * np.arange(len(of_bag[name]))
            shared = np.minimum(starts + self.window, offset) - np.maximum(starts, onset)
            is_inside = shared >= min(self.window, offset - onset) / 2
            of_bag[name][is_inside, bags.class_names.index(label)] = 1
        return truth

    def splits(self, column: str, test_values: tuple) -> Iterator[Split]:
        bags, values = self.bags(), self.sheet()[column].to_numpy()
        for value in test_values:
            test = bags[values == value]
            yield Split(bags[values != value], test, self.truth(test))


NIPS4B = Sound("nips4b", "birdnet", hop=0.5)
SPOKEN_DIGITS = Sound("spoken_digits", "whisper", hop=0.25)

SETS: dict[str, Callable[[], Iterator[Split]]] = {
    "hja": functools.partial(_folds, "miml/hja_birdsong", 3),
    "hja-novel": functools.partial(_folds, "miml/hja_novel.mat", 3),
    "frost": functools.partial(_folds, "miml/letter_frost_novel.mat", 5),
    "musk1": functools.partial(_folds, "mil/musk1.csv", 5),
    "elephant": functools.partial(_folds, "mil/elephant.csv", 5),
    "nips4b": functools.partial(NIPS4B.splits, "fold", (0, 1)),
    "spoken-digits": functools.partial(SPOKEN_DIGITS.splits, "split", ("test",)),
    "patches": _patches,
    "digits": _digits,
    "birds": functools.partial(_folds, "miml/birds/miml_birds.arff", 5),
    "scene": functools.partial(_folds, "miml/scene/miml_03_data.arff", 3),
    "musk2": functools.partial(_folds, "mil/musk2.csv", 5),
}
