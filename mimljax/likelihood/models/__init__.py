"""The bag models. Each is a pytree: what is structural is static, and what is tuned is traced.

So a new `novel_weight` compiles nothing.
"""

from mimljax.likelihood.binary import POOLINGS
from mimljax.likelihood.models.attention import Attention
from mimljax.likelihood.models.functions import FromFunction, as_likelihood
from mimljax.likelihood.models.label_set import LabelSet
from mimljax.likelihood.models.per_class import PerClass
from mimljax.likelihood.models.protocol import STATIC, BagModel, Likelihood, padded

BAG_MODELS: dict[str, BagModel] = {
    model.name: model for model in [LabelSet(), *map(PerClass, POOLINGS), Attention()]
}
"""Those that the classifiers, the commands and model files know by name."""

__all__ = [
    "BAG_MODELS",
    "STATIC",
    "Attention",
    "BagModel",
    "FromFunction",
    "LabelSet",
    "Likelihood",
    "PerClass",
    "as_likelihood",
    "padded",
]
