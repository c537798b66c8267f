"""From labelled bags to a `Model`. Start at `learn`. It loads no scikit-learn."""
