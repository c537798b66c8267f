"""Two plain ways to learn from bags. Each gives the bags' scores, and the instances'."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from mimljax import Bags


def inherited_labels(train: Bags, test: Bags) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression on instances with their bags' labels. A bag gets its highest score."""
    scaler = StandardScaler().fit(train.instances.astype(np.float32))
    rows, test_rows = (
        scaler.transform(bags.instances.astype(np.float32)) for bags in (train, test)
    )
    scores = np.zeros((len(test_rows), len(train.class_names)))
    for column, labels in enumerate(train.labels[train.bag_of_instance].T):
        if labels.any():
            model = LogisticRegression(C=0.01, max_iter=1000).fit(rows, labels)
            scores[:, column] = model.predict_proba(test_rows)[:, 1]
    return np.array([bag.max(0) for bag in test.split(scores)]), scores


def _pooled(bags: Bags) -> np.ndarray:
    return np.array([np.concatenate([bag.min(0), bag.mean(0), bag.max(0)]) for bag in bags])


def pooled_forest(train: Bags, test: Bags) -> tuple[np.ndarray, np.ndarray]:
    """A forest on each feature's minimum, mean and maximum. An instance is a bag of its own."""
    rows = _pooled(train)
    asked = np.vstack([_pooled(test), np.tile(test.instances, 3)])
    scores = np.zeros((len(asked), len(train.class_names)))
    for column, labels in enumerate(train.labels.T):
        if labels.any():
            forest = RandomForestClassifier(200, random_state=0, n_jobs=-1).fit(rows, labels)
            scores[:, column] = forest.predict_proba(asked)[:, 1]
    return scores[: len(test)], scores[len(test) :]
