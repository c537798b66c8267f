"""The sizes of the training bags."""

import warnings
from typing import NamedTuple, Self

import numpy as np

from mimljax.bags import Bags
from mimljax.bags.checks import some_of
from mimljax.bags.screening import BagWarning
from mimljax.likelihood.models.size_neutral import usual_range

# A warning names the bags that are this factor above the range.
_FAR = 2


class Sizes(NamedTuple):
    smallest: int
    largest: int
    mean: float
    discount: float = 0.0
    """A bag of k times the largest size loses this times log k of its log odds, besides the bag
    model's allowance. That allowance is too little for an overconfident scorer."""

    @classmethod
    def learn(cls, sizes: np.ndarray, discount: float = 0.0) -> Self:
        smallest, largest = usual_range(sizes)
        return cls(smallest, largest, float(sizes.clip(smallest, largest).mean()), discount)

    def shifts(self, sizes: np.ndarray) -> np.ndarray:
        """What the discount adds to the log odds of bags of these sizes, `[bags, 1]`."""
        return -self.discount * np.log(np.maximum(sizes / self.largest, 1))[:, None]

    def warn_of(self, bags: Bags) -> None:
        far = bags.sizes > _FAR * self.largest
        if not far.any():
            return
        warnings.warn(
            f"{far.sum()} of {len(bags)} bags have {_span(bags.sizes[far])} instances, where the "
            f"training bags had {_span(np.array([self.smallest, self.largest]))}: "
            f"{some_of(bags.ids[bag] for bag in np.flatnonzero(far).tolist())}. To keep false "
            "alarms down, a larger bag needs more evidence, so its labels may miss a class that "
            "only a few instances have. For those, see the instances' labels or the events.",
            BagWarning,
            stacklevel=4,
        )


def _span(sizes: np.ndarray) -> str:
    return " to ".join(f"{size:,}" for size in np.unique([sizes.min(), sizes.max()]))
