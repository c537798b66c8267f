"""The record that `group_novel` returns. The reference gives it this module's name."""

from typing import NamedTuple

import numpy as np


class NovelGroups(NamedTuple):
    """The candidate classes that `group_novel` finds. Group 0 ranks first.

    Attributes:
        groups: For each bag, each instance's group, `[n]`; -1 where it is not novel, or is
            background.
        examples: For each group, the bag id and position of its most typical instances.

    Examples:
        >>> import mimljax
        >>> found = mimljax.group_novel([[[0.0], [5.0]]], [[0.1, 0.9]])
        >>> found.groups[0].tolist(), found.examples
        ([-1, 0], [[('0', 1)]])
    """

    groups: list[np.ndarray]
    examples: list[list[tuple[str, int]]]
