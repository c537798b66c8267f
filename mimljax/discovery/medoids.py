"""k-medoids on a matrix of distances, which BAMIC (Zhang and Zhou, 2009) runs on bags."""

import numpy as np


def _spread_out(distances: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw each medoid by its squared distance from those before it, as k-means++ does."""
    medoids = [int(rng.integers(len(distances)))]
    while len(medoids) < count:
        weights = distances[medoids].min(0).astype(float) ** 2 + 1e-30
        weights[medoids] = 0
        medoids.append(rng.choice(len(distances), p=weights / weights.sum()))
    return np.array(medoids)


def _cost(distances: np.ndarray, medoids: np.ndarray) -> float:
    return float(distances[medoids].min(0).sum(dtype=float))


def _improve(distances: np.ndarray, medoids: np.ndarray) -> np.ndarray:
    """Replace each medoid in turn by the best of all the bags, until none changes."""
    cost = _cost(distances, medoids)
    before = np.inf
    while cost < before:
        before = cost
        for turn in range(len(medoids)):
            others = np.delete(medoids, turn)
            costs = np.minimum(distances, distances[others].min(0, initial=np.inf)).sum(1, float)
            costs[others] = np.inf
            medoids[turn] = costs.argmin()
        cost = _cost(distances, medoids)
    return medoids


def k_medoids(
    distances: np.ndarray, count: int, n_starts: int, seed: int
) -> tuple[np.ndarray, float]:
    """The best medoids from several starts, and the summed distance to the nearest of them."""
    rng = np.random.default_rng(seed)
    found = (_improve(distances, _spread_out(distances, count, rng)) for _ in range(n_starts))
    best = min(found, key=lambda medoids: _cost(distances, medoids))
    return best, _cost(distances, best)
