"""Bag models as pure functions of logits."""
