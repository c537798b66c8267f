"""Slow, plain float64 answers that share no code with the library."""

import itertools

import numpy as np
from scipy.special import logsumexp


def log_weights(logits, novel_weight=1.0):
    logits = np.asarray(logits, np.float64)
    log_p = logits - logsumexp(logits, axis=1, keepdims=True)
    log_p[:, 0] += np.log(novel_weight)
    return log_p


def assignments(logits, labels, novel=True, novel_weight=1.0):
    """The weight of every assignment whose union is the label set."""
    p = np.exp(log_weights(logits, novel_weight if novel else 1.0))
    wanted = set(np.flatnonzero(labels) + novel)
    return {
        y: p[np.arange(len(p)), list(y)].prod()
        for y in itertools.product(range(p.shape[1]), repeat=len(p))
        if set(y) - ({0} if novel else set()) == wanted
    }


def marginals(weights, shape):
    result = np.zeros(shape)
    for y, weight in weights.items():
        result[np.arange(len(y)), list(y)] += weight
    return result / sum(weights.values())


def recursion(logits, labels, novel=True, novel_weight=1.0):
    """Value and posterior by forward-backward over the sets of labels seen so far."""
    log_p = log_weights(logits, novel_weight if novel else 1.0)
    known = np.flatnonzero(labels) + novel
    columns = np.concatenate([[0], known]) if novel else known
    bits = np.array([0] * novel + [1 << j for j in range(len(known))])
    states = np.arange(2 ** len(known))
    following = states[:, None] | bits
    forward = np.full((len(log_p) + 1, len(states)), -np.inf)
    backward = forward.copy()
    forward[0, 0] = backward[-1, -1] = 0
    for i, row in enumerate(log_p[:, columns]):
        np.logaddexp.at(forward[i + 1], following, forward[i][:, None] + row)
    for i in reversed(range(len(log_p))):
        backward[i] = np.logaddexp.reduce(backward[i + 1][following] + log_p[i, columns], axis=1)
    value, posterior = forward[-1, -1], np.zeros_like(log_p)
    if value > -np.inf:
        others = np.logaddexp.reduce(forward[:-1, :, None] + backward[1:][:, following], axis=1)
        posterior[:, columns] = np.exp(log_p[:, columns] + others - value)
    return value, posterior
