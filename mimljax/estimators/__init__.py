"""scikit-learn estimators: validation, label encoding and the choice of settings."""
