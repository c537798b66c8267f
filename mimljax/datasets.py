"""Bags to try the library on, with nothing to download."""

from collections.abc import Collection

import numpy as np
from sklearn.datasets import load_digits

from mimljax.bags import NOVEL, Bags

__all__ = ["digit_bags"]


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
