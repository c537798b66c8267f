"""The witness for the library's solvers, on batches of any size. It is NumPy, in float64.

Every label-set quantity is a sum over the assignments y of a bag,

    sum_y weight(the union of y) prod_i p_i(y_i).

A small bag's assignments are listed. Beyond that, the sum is taken by the recursion of Pham et al.
over all 2^m unions of the m columns, with Proposition 1 for each instance's posterior. A union is
a number whose bit c is column c.
"""

from typing import NamedTuple

import numpy as np

MOST_LISTED = 4096


class Sum(NamedTuple):
    log_total: np.ndarray
    """`[bags]`"""
    posterior: np.ndarray
    """`[bags, n, m]`: zeros for padding, and where the total is 0."""


def members(m: int) -> np.ndarray:
    """`[unions, m]`: whether each union has each column."""
    return np.arange(2**m)[:, None] >> np.arange(m) & 1 == 1


def _sum(total: np.ndarray, log_scale: np.ndarray | float, joint: np.ndarray) -> Sum:
    divisor = joint.sum(2, keepdims=True)
    with np.errstate(divide="ignore"):
        return Sum(np.log(total) + log_scale, joint / np.where(divisor > 0, divisor, 1))


def every_term(p: np.ndarray, mask: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`[bags, m, ..., m]`, with an axis for each instance. A padded row always takes column 0."""
    bags, n, m = p.shape
    chance, union = np.ones((bags, 1)), np.zeros((bags, 1), int)
    for i in range(n):
        real = mask[:, i, None]
        row, bit = np.where(real, p[:, i], np.arange(m) == 0), real << np.arange(m)
        chance = (chance[:, :, None] * row[:, None]).reshape(bags, -1)
        union = (union[:, :, None] | bit[:, None]).reshape(bags, -1)
    return (chance * np.take_along_axis(weight, union, 1)).reshape(bags, *[m] * n)


def by_enumeration(p: np.ndarray, mask: np.ndarray, weight: np.ndarray) -> Sum:
    (bags, n, m), terms = p.shape, every_term(p, mask, weight)
    joint = [np.einsum("bicj->bc", terms.reshape(bags, m**i, m, -1)) for i in range(n)]
    return _sum(joint[0].sum(1), 0.0, np.stack(joint, 1) * mask[..., None])


def by_recursion(p: np.ndarray, mask: np.ndarray, weight: np.ndarray) -> Sum:
    """The paper moves each instance to the end in turn, at a cost of n^2.

    The order of the others is free, so each half of the bag shares the other half's steps.
    """
    bags, n, m = p.shape
    has, unions, bits = members(m), np.arange(2**m)[:, None], 1 << np.arange(m)
    size = 1 << (n - 1).bit_length()
    rows = np.pad(p * mask[..., None], ((0, 0), (0, size - n), (0, 0)))
    real = np.pad(mask, ((0, 0), (0, size - n)))
    # For each group of instances, p(the union of all the instances outside it).
    tables, log_scale = np.tile(unions.T == 0, (bags, 1, 1)).astype(float), np.zeros((bags, 1))
    while (groups := 2 * tables.shape[1]) <= size:
        tables, log_scale = tables.repeat(2, 1), log_scale.repeat(2, 1)
        for i in np.arange(size).reshape(groups, -1)[np.arange(groups) ^ 1].T:
            # p(Y^i = S) = sum_{c in S} p_ic [p(Y^{i-1} = S) + p(Y^{i-1} = S - c)]
            after = tables * (rows[:, i] @ has.T)
            after += ((tables[..., unions ^ bits] * has) @ rows[:, i, :, None])[..., 0]
            tables = np.where(real[:, i, None], after, tables)
            total = np.maximum(tables.sum(2), np.finfo(float).tiny)
            tables, log_scale = tables / total[..., None], log_scale + np.log(total)
    joint = rows * (tables @ weight[:, unions | bits])
    total = np.where(real[:, 0], joint[:, 0].sum(1), (tables[:, 0] * weight).sum(1))
    return _sum(total, log_scale[:, 0], joint[:, :n])


def witness(n: int, m: int) -> str:
    return "Enumeration" if m**n <= MOST_LISTED else "Pham Prop. 1"


def weighted_sum(p: np.ndarray, mask: np.ndarray, weight: np.ndarray) -> Sum:
    """For `p` of shape `[bags, n, m]`, and a `weight` for each bag and union."""
    fits = witness(*p.shape[1:]) == "Enumeration"
    return (by_enumeration if fits else by_recursion)(p, mask, weight.astype(float))
