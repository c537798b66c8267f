"""Missed labels, as held-out probabilities show them.

However sure a model is of a class, the share of such bags that list it levels off at 1 - rate. A
model that is merely too bold or too timid shows no such ceiling, once its log odds are rescaled.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

_LOWEST_RATE, _FIRST_RATE, _HIGHEST_RATE = 1e-4, 0.05, 0.5
_SLOPES, _INTERCEPTS = (0.1, 10.0), (-10.0, 10.0)
# Probabilities are clipped this far from 0 and 1, so that one bold mistake is not enough evidence.
_SUREST = 1e-3
_NO_RATE = 1e-9
# An absence is doubted above this probability of being a miss. It is below a half because a miss
# that is trained on costs far more than a true absence that is left out.
_DOUBT = 0.2


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    return np.asarray(logit(probabilities.clip(_SUREST, 1 - _SUREST)))


def _loss(point: np.ndarray, listed: np.ndarray, unlisted: np.ndarray) -> tuple[float, np.ndarray]:
    """Minus the log-likelihood of these log odds being listed and not, and its gradient."""
    slope, intercept, log_rate = point
    rate, of_listed, of_unlisted = (
        np.exp(log_rate),
        *(slope * z + intercept for z in (listed, unlisted)),
    )
    value = (np.log1p(-rate) + log_expit(of_listed)).sum()
    value += (log_expit(-of_unlisted) - log_expit(-of_unlisted - log_rate)).sum()
    is_missed = expit(of_unlisted + log_rate)
    by_listed, by_unlisted = expit(-of_listed), is_missed - expit(of_unlisted)
    gradient = [
        (by_listed * listed).sum() + (by_unlisted * unlisted).sum(),
        by_listed.sum() + by_unlisted.sum(),
        is_missed.sum() - len(listed) * rate / (1 - rate),
    ]
    return -value, -np.array(gradient)


class Misses(NamedTuple):
    """A class is there at the log odds slope * z + intercept, and is then missed at `rate`."""

    rate: float
    slope: float
    intercept: float

    @classmethod
    def _fit(
        cls, listed: np.ndarray, unlisted: np.ndarray, rates: tuple[float, float]
    ) -> tuple[Self, float]:
        """By maximum likelihood, with a rate between these. With it comes the log-likelihood."""
        start = 1, 0, np.log(np.clip(_FIRST_RATE, *rates))
        bounds = _SLOPES, _INTERCEPTS, tuple(np.log(rates))
        found = minimize(
            _loss, start, (_log_odds(listed), _log_odds(unlisted)), jac=True, bounds=bounds
        )
        slope, intercept, log_rate = found.x
        return cls(float(np.exp(log_rate)), slope, intercept), -found.fun

    @classmethod
    def at_rate(cls, listed: np.ndarray, unlisted: np.ndarray, rate: float) -> Self:
        """From the held-out probabilities of the labels that are listed, and given as absent."""
        return cls._fit(listed, unlisted, (rate, rate))[0]

    @classmethod
    def estimate(cls, listed: np.ndarray, unlisted: np.ndarray) -> tuple[Self, float]:
        """As `at_rate`, with the evidence: the log-likelihood that the rate gains over none."""
        misses, log_likelihood = cls._fit(listed, unlisted, (_LOWEST_RATE, _HIGHEST_RATE))
        return misses, log_likelihood - cls._fit(listed, unlisted, (_NO_RATE, _NO_RATE))[1]

    def probability_missed(self, probabilities: np.ndarray) -> np.ndarray:
        """That a class with these held-out probabilities is there, though it is not listed."""
        log_odds = self.slope * _log_odds(probabilities) + self.intercept
        return np.asarray(expit(log_odds + np.log(self.rate)))

    def doubts(self, probabilities: np.ndarray) -> np.ndarray:
        return self.probability_missed(probabilities) > _DOUBT


def one_sidedness(listed: np.ndarray, unlisted: np.ndarray) -> float:
    """The log-likelihood that a ceiling gains by being further from 1 than a floor is from 0.

    A model that overfits makes bold mistakes of both kinds, and misses look like one kind only.
    """
    of_listed, of_unlisted = _log_odds(listed), _log_odds(unlisted)

    def loss(point: np.ndarray, is_one_sided: bool) -> float:
        slope, intercept, log_rate, log_floor_over_rate = point
        rate, floor = np.exp([log_rate, log_rate + is_one_sided * log_floor_over_rate])

        def listing(log_odds: np.ndarray) -> np.ndarray:
            return np.asarray(floor + (1 - rate - floor) * expit(slope * log_odds + intercept))

        return float(-np.log(listing(of_listed)).sum() - np.log1p(-listing(of_unlisted)).sum())

    start = 1, 0, np.log(_FIRST_RATE), -2
    bounds = _SLOPES, _INTERCEPTS, np.log([_NO_RATE, _HIGHEST_RATE]), (np.log(_NO_RATE), 0)
    two_sided, one_sided = (minimize(loss, start, (own,), bounds=bounds) for own in (False, True))
    return float(two_sided.fun - one_sided.fun)
