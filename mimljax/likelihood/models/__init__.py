"""The bag-model protocol, and its pytrees: what is structural is static, what is tuned is traced.

So a new `novel_weight` compiles nothing. Training and prediction see bag models only through
these methods.
"""

from mimljax.likelihood.models.attention import Attention
from mimljax.likelihood.models.functions import FromFunction, as_bag_model
from mimljax.likelihood.models.label_set import LabelSet
from mimljax.likelihood.models.per_class import PerClass
from mimljax.likelihood.models.protocol import STATIC, BagModel, PredictiveModel, padded

__all__ = [
    "STATIC",
    "Attention",
    "BagModel",
    "FromFunction",
    "LabelSet",
    "PerClass",
    "PredictiveModel",
    "as_bag_model",
    "padded",
]
