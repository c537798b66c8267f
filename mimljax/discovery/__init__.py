"""Classes without labels, on bags of features. Nothing here knows of photos."""
