"""The scikit-learn classifiers. They store their arguments, call `learn`, and keep `model_`."""
