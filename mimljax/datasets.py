"""Bags to try the library on, with nothing to download."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from mimljax.audio import made_up
from mimljax.bags import NOVEL, Bags
from mimljax.storage import StrPath

__all__ = ["digit_bags", "write_recordings"]

_SITES = ("north", "east", "south", "west")


def _draw_bags(
    rng: np.random.Generator,
    images: np.ndarray,
    digits: np.ndarray,
    n_bags: int,
    bag_size: int,
    novel: Collection[int],
) -> Bags:
    pools = [np.flatnonzero(digits == digit) for digit in range(10)]
    drawn = [rng.choice(10, bag_size, p=mix) for mix in rng.dirichlet(np.full(10, 0.1), n_bags)]
    truth = [[NOVEL if digit in novel else str(digit) for digit in bag] for bag in drawn]
    return Bags.from_list(
        [images[[rng.choice(pools[digit]) for digit in bag]] for bag in drawn],
        [set(bag) - {NOVEL} for bag in truth],
        class_names=[str(digit) for digit in range(10) if digit not in novel],
        truth=truth,
    )


def digit_bags(
    *,
    n_train: int = 300,
    n_test: int = 100,
    bag_size: int = 10,
    novel: Collection[int] = (0, 1),
    test_share: float = 0.25,
    seed: int = 0,
) -> tuple[Bags, Bags]:
    """Training and test bags of scikit-learn's 8 x 8 handwritten digits (Alpaydin and Kaynak).

    Each bag draws its digits from its own Dirichlet(0.1) mix, and the `novel` digits are left
    out of the labels. The images are split first, so that none is on both sides.

    Args:
        n_train: The number of training bags.
        n_test: The number of test bags.
        bag_size: The number of instances in each bag. They are drawn with replacement.
        novel: The digits, from 0 to 9, that no bag is labelled with.
        test_share: The fraction of the images that the test bags draw from.
        seed: Seeds the split and the draws.

    Returns:
        The training `Bags` and the test `Bags`. A bag is `[bag_size, 64]` pixels from 0 to 16.
        The classes are the other digits, as text, and `truth` is a class or `"novel"`.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags(n_train=20, n_test=5, novel=(0, 1, 2))
        >>> train
        Bags(20 bags, 200 instances, 64 features, 7 classes)
        >>> test.class_names
        ('3', '4', '5', '6', '7', '8', '9')
    """
    rng = np.random.default_rng(seed)
    images, digits = load_digits(return_X_y=True)
    test, train = np.split(rng.permutation(len(digits)), [round(test_share * len(digits))])
    return (
        _draw_bags(rng, images[train], digits[train], n_train, bag_size, novel),
        _draw_bags(rng, images[test], digits[test], n_test, bag_size, novel),
    )


def write_recordings(
    folder: StrPath, *, n_train: int = 80, n_new: int = 20, seed: int = 0
) -> list[Path]:
    """Write a made-up survey: recordings of hoots, trills, whistles and rattles, in noise.

    Each lasts 8 seconds. No recording is labelled with the rattle, so it is there to be found.

    Args:
        folder: Where to write. It is made if it is not there.
        n_train: The number of recordings in `recordings/`, from four sites. `sheet.csv` has each
            one's labels and site, and `truth.csv` the times of their calls.
        n_new: The number in `new-recordings/`, from a fifth site. `new-truth.csv` has their calls.
        seed: Seeds the sounds.

    Returns:
        The paths of the two folders and the three tables.

    Raises:
        ValueError: If one of those is there already. Nothing is then written.

    Examples:
        >>> import tempfile
        >>> import mimljax
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     paths = mimljax.datasets.write_recordings(folder, n_train=2, n_new=1)
        >>> [path.name for path in paths]
        ['recordings', 'new-recordings', 'sheet.csv', 'truth.csv', 'new-truth.csv']
    """
    import soundfile

    names = "recordings", "new-recordings", "sheet.csv", "truth.csv", "new-truth.csv"
    paths = training, new, sheet, truth, new_truth = [Path(folder, name) for name in names]
    for path in filter(Path.exists, paths):
        raise ValueError(f"{path}: it is there already, and is not replaced. Name another folder.")
    rng = np.random.default_rng(seed)

    def write(place: Path, sites: dict[str, int], table: Path) -> list[str]:
        """Returns each recording's labels."""
        place.mkdir(parents=True)
        labels = []
        rows: list[tuple[object, ...]] = []
        for name, site in sites.items():
            samples, events = made_up.recording(site, rng)
            with (place / name).open("wb") as file:
                soundfile.write(file, samples, made_up.SAMPLE_RATE, format="WAV")
            labels.append(";".join(sorted({event.label for event in events} - {made_up.UNNAMED})))
            rows += [(name, *event) for event in events] or [(name, None, None, None)]
        columns = ["filename", "onset", "offset", "event_label"]
        pd.DataFrame(rows, columns=columns).to_csv(table, index=False)
        return labels

    sites = {f"{_SITES[n % 4]}-{n // 4 + 1:02}.wav": n % 4 for n in range(n_train)}
    labels = write(training, sites, truth)
    columns = {"filename": list(sites), "site": [_SITES[n] for n in sites.values()]}
    pd.DataFrame(columns | {"labels": labels}).to_csv(sheet, index=False)
    write(new, {f"marsh-{n + 1:02}.wav": len(_SITES) for n in range(n_new)}, new_truth)
    return paths
