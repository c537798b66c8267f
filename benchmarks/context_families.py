"""Other contexts than the default's, on all of HJA: three folds, one seed, and fixed settings."""

import itertools
import time

import jax
import numpy as np
from scipy.optimize import minimize

import mimljax
from benchmarks.label_set_accuracy import splits
from benchmarks.timing import machine, print_table
from mimljax import Contexts, metrics
from mimljax.learning.learn import learn
from mimljax.learning.miml import fitting
from mimljax.learning.miml.arguments import MIMLArguments
from mimljax.likelihood.models import LabelSet
from mimljax.likelihood.models.context_sets import ContextSets, capacity_for
from mimljax.model.task import Task


def train(bags, contexts):
    """`contexts=False` leaves the bag model's own contexts as they are."""
    fixed = {"width": 1.0, "scaling": "standard", "novel_weight": 1.0, "contexts": False}
    fixed |= {"miss_rate": 0, "size_neutral": False}
    recipe = fitting.recipe(MIMLArguments(penalty=0.2 / len(bags), **fixed), Task.of(bags))
    return learn(bags, recipe._replace(bag_model=LabelSet(contexts=contexts))).scorer


def counted(tilt, room=None):
    """The default's. With more room, it holds more of the sets that are one class away."""
    return lambda bags: ContextSets.learn(
        bags.labels, np.ones(len(bags)), room or capacity_for(bags.labels, len(bags.instances))
    ).tilted(tilt)


def subsets(cost, largest):
    """Each class is available on its own, whatever the training sets are."""

    def contexts(bags):
        every = np.array(list(itertools.product([False, True], repeat=bags.labels.shape[1])))
        sets = every[(every.sum(1) <= largest) | every.all(1)]
        return Contexts(sets, np.float32(-cost * sets.sum(1)))

    return contexts


def learned(bags):
    """From the default's, each weight and the scorer in turn maximise the likelihood."""
    sets, weights = start = counted(3)(bags)
    mask = np.arange(bags.sizes.max()) < bags.sizes[:, None]
    logits = np.zeros((*mask.shape, sets.shape[1] + 1), np.float32)

    @jax.jit
    @jax.value_and_grad
    def loss(weights, logits):
        values = mimljax.log_likelihood(logits, bags.labels, mask, contexts=Contexts(sets, weights))
        return 0.05 * ((weights - start.log_weights) ** 2).sum() - values.sum()

    def on_host(weights):
        return tuple(np.float64(part) for part in loss(np.float32(weights), logits))

    for _ in range(3):
        logits[mask] = train(bags, Contexts(sets, weights)).logits(bags.instances)
        weights = np.float32(minimize(on_host, weights, jac=True, method="L-BFGS-B").x)
    return Contexts(sets, weights)


FAMILIES = {
    **{f"Label sets, tilt {tilt}": counted(tilt) for tilt in (1, 2, 3, 4, 5)},
    "With 400 neighbours, tilt 3": counted(3, 480),
    "Label sets, learned weights": learned,
    "Subsets of up to 3, cost 5": subsets(5, 3),
    "All subsets, cost 5": subsets(5, 13),
}


def rows():
    yield "Contexts", "M", "Instance accuracy", "Macro F1", "Hamming loss", "Seconds"
    for name, family in FAMILIES.items():
        truth, guesses, wrong, start = [], [], [], time.perf_counter()
        for bags, test in splits("hja-all", 3, 0):
            model = LabelSet(contexts=(contexts := family(bags)))
            logits = train(bags, contexts).logits(test.instances)
            columns = model.predict_instances(logits, test).probabilities.argmax(1)
            guesses += [("novel", *bags.class_names)[column] for column in columns]
            truth += test.truth.tolist()
            wrong += list((model.predict_bags(logits, test) > 0.5) != test.labels)
        found = [score(truth, guesses) for score in (metrics.instance_accuracy, metrics.macro_f1)]
        cells = [f"{value:.3f}" for value in (*found, np.mean(wrong))]
        yield name, str(len(contexts.sets)), *cells, f"{time.perf_counter() - start:.0f}"


if __name__ == "__main__":
    print(machine())
    print_table(rows())
