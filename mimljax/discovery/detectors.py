"""The M step of bMCL: K instance scorers, trained together on bags of known classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mimljax.bags import Bags
from mimljax.bags.rows import as_rows
from mimljax.likelihood.models import FromFunction, PerClass
from mimljax.likelihood.one_of_k import one_of_k_log_likelihood
from mimljax.model.scorers import forest_logits
from mimljax.scorers import linear, trees
from mimljax.training.boosting import Rates, boost_checked
from mimljax.training.network import Network
from mimljax.training.objective import Objective
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers.base import Stop
from mimljax.training.solvers.lbfgs import LBFGS
from mimljax.training.train import Data, train

ONE_OF_K = FromFunction(one_of_k_log_likelihood)
Detectors = linear.Params | trees.Params

_MOST_STEPS = 100
_TOLERANCE = 1e-3
# Boosting is kept weak, because the classes that it is trained on are partly wrong.
_BOOSTING: dict[str, Any] = {
    "n_rounds": 50,
    "depth": 1,
    "feature_share": 0.25,
    "rates": Rates(learning_rate=0.1, damping=50.0, patience=1),
}


def logits_of(detectors: Detectors, rows: np.ndarray) -> np.ndarray:
    if isinstance(detectors, trees.Params):
        return forest_logits(detectors, rows)
    return rows @ np.asarray(detectors.weights) + np.asarray(detectors.bias)


def from_state(state: dict[str, Any]) -> Detectors:
    if "trees" in state:
        return trees.Params(trees.Trees(*state["trees"]), state["bias"])
    return linear.Params(**state)


class Learner(NamedTuple):
    scorer: str
    penalty: float
    seed: int

    def train(self, bags: Bags, weightings: Sequence[np.ndarray]) -> list[Detectors]:
        """One set of detectors for each weighting of the bags."""
        labels = bags.require_labels()
        bias: Any = PerClass().init(labels.mean(0), bags.sizes.mean()).astype(np.float32)
        if self.scorer == "boosted":
            key = jax.random.key(self.seed)
            return [
                boost_checked(bags, ONE_OF_K, weights, [], bias, key, **_BOOSTING).params
                for weights in weightings
            ]
        zeros: Any = np.zeros((bags.instances.shape[1], len(bias)), np.float32)
        sharded = ShardedBags(None, bags, ONE_OF_K.limits)
        ends = train(
            LBFGS(),
            Objective(Network(linear.apply), ONE_OF_K, self.penalty),
            Data(sharded, as_rows(bags.instances), np.array(weightings)),
            [linear.Params(zeros, bias)] * len(weightings),
            Stop(_MOST_STEPS, _TOLERANCE),
            together=True,
        )
        return [end.params for end in ends]
