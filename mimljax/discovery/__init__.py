"""Classes without labels: each clusterer, beside its algorithms."""
