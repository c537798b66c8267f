"""Exact solvers for the cover: the chance that a bag's instances take all of its labels."""
