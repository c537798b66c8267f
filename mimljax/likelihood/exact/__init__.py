"""Exact solvers for the cover: the probability that a bag's instances take all of its labels."""
