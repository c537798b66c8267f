"""Ten times the classes in as many bags, with contexts: the whole `mimljax fit`, and one step."""

import argparse
import functools
import tempfile
from pathlib import Path

import jax
import numpy as np
import optax
import pandas as pd

import mimljax
from benchmarks import new_combinations as made_up
from benchmarks.commands import ROOT, run_cold, unpack
from benchmarks.timing import compiled, machine, median_seconds, print_table
from mimljax.likelihood.models.context_sets import contexts_setting
from mimljax.scorers import linear

BAGS, CLASSES, TILT = 1000, (20, 200), 3


def bags_with(classes):
    rng = np.random.default_rng(classes)
    means = made_up.class_means(classes, rng)
    label_sets = [made_up.within(classes // made_up.COMMUNITY, rng) for _ in range(BAGS)]
    instances, _ = made_up.bags(label_sets, means, rng)
    return mimljax.Bags.from_list(instances, [{f"c{n}" for n in names} for names in label_sets])


def as_table(bags, file):
    labels = np.array([";".join(sorted(names)) for names in bags.label_sets])
    table = pd.DataFrame(bags.instances).add_prefix("x")
    table.assign(bag=bags.bag_of_instance, labels=labels[bags.bag_of_instance]).to_csv(
        file, index=False
    )
    return file


def one_step(bags):
    weights = np.ones(BAGS)
    contexts = contexts_setting(bags, weights).build(TILT, None)["contexts"]
    bag_model = functools.partial(mimljax.log_likelihood, contexts=contexts)
    init, step = mimljax.make_train_step(linear.apply, optax.adam(1e-3), bag_model=bag_model)
    params = linear.init(jax.random.key(0), made_up.FEATURES, len(bags.class_names) + 1)
    return compiled(step, init(params), bags.packed())[0]


def row(name, seconds):
    few, many = seconds
    return name, f"{few:.3g}", f"{many:.3g}", f"{many / few:.1f}"


def rows(revision, scratch):
    sets = list(map(bags_with, CLASSES))
    tables = [as_table(bags, scratch / f"{n}.csv") for n, bags in enumerate(sets)]
    yield "Seconds", *(f"{classes} classes" for classes in CLASSES), "Ratio"
    checkouts = {"`fit`": ROOT}
    if revision:
        checkouts[f"`fit` at {revision}"] = unpack(revision, scratch / "earlier")
    for name, checkout in checkouts.items():
        fits = (["fit", table, "--contexts", TILT, "-o", scratch / "model"] for table in tables)
        yield row(name, [run_cold(fit, checkout).seconds for fit in fits])
    yield row("A linear step", median_seconds(list(map(one_step, sets))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="REVISION", help="a git revision to compare with")
    revision = parser.parse_args().against
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        print_table(rows(revision, Path(scratch)))
