"""From labelled bags to a `Model`. Nothing here imports scikit-learn."""
