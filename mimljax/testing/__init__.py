"""Checks that a bag model of your own computes what its definition says."""

from mimljax.testing.check import check_bag_model

__all__ = ["check_bag_model"]
