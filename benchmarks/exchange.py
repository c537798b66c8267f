"""The files that pass between a benchmark and its workers. Only NumPy, so a peer can import it."""

import argparse
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Part(NamedTuple):
    """The training or the test bags of a fold, as rows of a table of instances."""

    rows: np.ndarray
    sizes: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, rows_by_bag, labels):
        sizes = np.array([len(rows) for rows in rows_by_bag])
        return cls(np.concatenate(rows_by_bag), sizes, np.asarray(labels, int))

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum(self.sizes)[:-1])

    def bags(self, instances: np.ndarray) -> list[np.ndarray]:
        return self.split(instances[self.rows])


class Fold(NamedTuple):
    train: Part
    test: Part
    truth: np.ndarray | None = None
    """Whether each test instance is positive, where that is known."""

    def digest(self, instances: np.ndarray) -> str:
        """Names saved results, so that those of other bags are never read back."""
        digest = hashlib.sha256()
        for array in (instances, *self.train, *self.test):
            digest.update(np.ascontiguousarray(array))
        return digest.hexdigest()[:16]


def write_folds(file: Path, instances: np.ndarray, folds: list[Fold]) -> None:
    """Test labels and instance truth stay behind, so that no worker can choose by them."""
    arrays = {"instances": instances}
    for number, (train, test, _) in enumerate(folds):
        for name, part in ("train", train), ("test", test._replace(labels=np.empty(0))):
            arrays |= {f"{name}_{key}_{number}": value for key, value in part._asdict().items()}
    np.savez(file, **arrays)


def serve(run, import_seconds: float, versions: str) -> None:
    """A worker's command line. `run(model, bags, labels, test_bags)` gives a dict of results."""
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("folds", type=Path, help="a file from `write_folds`")
    parser.add_argument("--fold", nargs=2, action="append", metavar=("NUMBER", "OUTPUT"))
    options = parser.parse_args()
    with np.load(options.folds) as stored:
        instances = stored["instances"]
        for turn, (number, output) in enumerate(options.fold):
            train, test = (
                Part(*(stored[f"{name}_{key}_{number}"] for key in Part._fields))
                for name in ("train", "test")
            )
            result = run(options.model, train.bags(instances), train.labels, test.bags(instances))
            about = {"first": turn == 0, "import_seconds": import_seconds, "versions": versions}
            np.savez(output, **result, **about)
