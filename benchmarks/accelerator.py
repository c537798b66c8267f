"""Is mimljax right on the device that JAX finds, and how quick is it there? It needs no data.

Every answer is computed on the device in float32, and held against NumPy in float64 on the host.
The last table times the choices that were made on a CPU against their alternatives.
"""

import dataclasses
import faulthandler
import functools
import sys
import time
import traceback
from unittest import mock

import jax
import numpy as np
import optax
from scipy.optimize import minimize
from scipy.special import expit

import mimljax
from benchmarks.timing import compiled, machine, median_seconds, print_table
from mimljax.bags import layout, memory
from mimljax.bags.rows import spooled
from mimljax.scorers import linear
from mimljax.training import one_layer
from proofs import batches
from proofs.batches import Batch, draw, mostly_novel

LONGEST_SECONDS = 470
# Errors are absolute up to 1, and relative above. A fit stops at its own, wider tolerance.
TOLERANCE, FIT_TOLERANCE = 5e-5, 5e-4
PENALTY = 0.01
failures = []


def error_of(found, expected):
    found, expected = (np.concatenate(list(map(np.ravel, side))) for side in (found, expected))
    with np.errstate(invalid="ignore"):
        errors = np.abs(found - expected) / np.maximum(1, np.abs(expected))
    return np.where(found == expected, 0, errors).max()


def timed(function, *arguments):
    """The result, the seconds to compile, and the seconds of a call."""
    call, compiling = compiled(function, *arguments)
    return jax.device_get(call()), compiling, median_seconds([call], rounds=3)[0]


def timed_twice(train):
    """As `timed`, for a function that compiles by itself. The first call's excess is that time."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = train()
        seconds.append(time.perf_counter() - start)
    return result, max(seconds[0] - seconds[1], 0), seconds[1]


def label_sets(batch: Batch):
    options = {"max_labels": int(batch.labels.sum(1).max())} | batch.keywords

    def total(logits):
        values = mimljax.log_likelihood(logits, batch.labels, batch.mask, **options)
        return values.sum(), values

    found, *times = timed(jax.grad(total, has_aux=True), batch.logits.astype(np.float32))
    return error_of(found, (batch.expected.gradient, batch.expected.value)), *times


def descent(bags, bag_model=None, **changes):
    """One step from w = 0 with the scorer x + x w, which leaves the gradient in w."""
    init, step = mimljax.make_train_step(
        lambda w, x: x + jax.numpy.dot(x, w, precision="highest"),
        optax.sgd(1.0),
        bag_model=bag_model,
    )
    start = init(np.zeros([bags.instances.shape[1]] * 2, np.float32))
    (after, info), *times = timed(step, start, bags.packed()._replace(**changes))
    return (-info.loss, after.params), *times


def packed(batch: Batch, **changes):
    bag_model = functools.partial(mimljax.log_likelihood, contexts=batch.contexts)
    found, *times = descent(batch.as_bags(), bag_model, **changes)
    gradients = batch.logits.swapaxes(1, 2) @ batch.expected.gradient
    return error_of(found, (batch.expected.value.mean(), gradients.mean(0))), *times


def slides():
    """Noisy-OR on 200 slides of up to 12,000 tiles, of which a third of the places are padding."""
    rng = np.random.default_rng(0)
    sizes, labels = rng.integers(1000, 12000, 200), np.arange(200) % 2 > 0
    scores = rng.standard_normal((sizes.sum(), 1), np.float32) - 9
    bags = mimljax.Bags.from_arrays(scores, sizes, labels[:, None])
    found, *times = descent(bags, mimljax.per_class_log_likelihood)
    scores, starts = scores[:, 0].astype(float), bags.offsets[:-1]
    rates = np.add.reduceat(np.logaddexp(0, scores), starts)
    values = np.where(labels, np.log(-np.expm1(-rates)), -rates)
    slopes = np.add.reduceat(scores * expit(scores), starts) * np.where(
        labels, 1 / np.expm1(rates), -1
    )
    return error_of(found, (values.mean(), slopes.mean())), *times


@functools.cache
def planted(count=300, size=12, features=16):
    """`[bags, size, features]` and the labels. Each of three classes has a direction of its own."""
    rng = np.random.default_rng(0)
    truth = rng.choice(4, (count, size), p=[0.85, 0.05, 0.05, 0.05])
    instances = rng.standard_normal((count, size, features)) + 4 * np.eye(features)[truth]
    return batches.rounded(instances), (truth[..., None] == [1, 2, 3]).any(1)


@functools.cache
def least_loss():
    """By SciPy, for a linear scorer on standardised features."""
    instances, labels = planted()
    standard = (instances - instances.mean((0, 1))) / instances.std((0, 1))
    inputs = np.dstack([standard, np.ones(instances.shape[:2])])

    def loss(flat):
        layer = flat.reshape(-1, 4)
        weights = layer * (np.arange(len(layer)) < len(layer) - 1)[:, None]
        known = Batch(inputs @ layer, labels, np.ones(inputs.shape[:2], bool)).expected
        gradient = PENALTY * weights - (inputs.swapaxes(1, 2) @ known.gradient).mean(0)
        return PENALTY / 2 * np.square(weights).sum() - known.value.mean(), gradient.ravel()

    return standard, minimize(loss, np.zeros(4 * inputs.shape[2]), jac=True, method="L-BFGS-B").fun


def function_fit():
    (standard, least), labels = least_loss(), planted()[1]
    bags = mimljax.Bags.from_list(list(standard.astype(np.float32)), labels)
    start = linear.init(jax.random.key(0), standard.shape[2], 4)
    result, *times = timed_twice(lambda: mimljax.fit(linear.apply, start, bags, penalty=PENALTY))
    return abs(result.history[-1] - least), *times


def classifier_fit(from_disk=False):
    instances, labels = planted()
    rows, budget = instances.reshape(-1, instances.shape[2]), memory.WORKING_BYTES
    if from_disk:
        rows, budget = spooled([rows], rows.shape).array, rows.size
    model = mimljax.MIMLClassifier("linear", penalty=PENALTY, novel_weight=1, miss_rate=0)
    with mock.patch.object(memory, "WORKING_BYTES", budget):
        bags = mimljax.Bags.from_arrays(rows, [instances.shape[1]] * len(labels), labels)
        model, *times = timed_twice(lambda: model.fit(bags))
    return abs(model.history_[-1] - least_loss()[1]), *times


def default_fit():
    """With the search. Its posteriors must be those of its own logits."""
    instances, labels = planted()
    model, *times = timed_twice(lambda: mimljax.MIMLClassifier().fit(list(instances), labels))
    if model.score(list(instances), labels) < 0.9:
        return np.inf, *times
    rows = instances.reshape(-1, instances.shape[2])
    logits = np.reshape(model.model_.scorer.logits(rows), (*instances.shape[:2], -1)).astype(float)
    plain = Batch(logits, labels, np.ones(logits.shape[:2], bool), model.settings_["novel_weight"])
    found = model.predict_instance_proba(list(instances), labels)
    return error_of([found], [plain.expected.posterior]), *times


def booster_fit():
    """Its last loss must be that of its own instance probabilities."""
    instances, labels = list(planted()[0]), planted()[1][:, 0]
    model, *times = timed_twice(lambda: mimljax.MILBoostClassifier().fit(instances, labels))
    none = (1 - np.array(model.predict_instance_proba(instances))[..., -1].astype(float)).prod(1)
    return abs(model.history_[-1] + np.log(np.where(labels, 1 - none, none)).mean()), *times


def short_bags():
    return draw(2048, 24, 13, 4, spread=(1, 3)).possible()


def three_classes():
    return batches.with_contexts(draw(512, 20, 3, 3, spread=(1, 3)))


def imperfect():
    return dataclasses.replace(batches.with_partial_labels(three_classes()), miss_rate=0.1)


LIKELIHOODS = {
    "512 bags of 20, k = 3": lambda: label_sets(draw(512, 20, 13, 3, spread=(1, 3)).possible()),
    "The same, sharp logits": lambda: label_sets(draw(512, 20, 13, 3, spread=(20,)).possible()),
    "32 bags of 16, k = 9": lambda: label_sets(draw(32, 16, 13, 9, spread=(1, 2)).possible()),
    "16 bags of 2,000, k = 3": lambda: label_sets(
        mostly_novel(draw(16, 2000, 3, 3, spread=(1,)), 2).possible()
    ),
    "Contexts, unknown, known and missed labels": lambda: label_sets(imperfect().possible()),
    "A step on 2,000 short bags": lambda: packed(short_bags()),
    "A step with contexts": lambda: packed(three_classes().possible()),
    "A step on 200 slides": slides,
}
FITS = {
    "`fit`": function_fit,
    "`MIMLClassifier`, linear": classifier_fit,
    "The same, from disk": lambda: classifier_fit(from_disk=True),
    "`MIMLClassifier()`": default_fit,
    "`MILBoostClassifier()`": booster_fit,
}


def with_patch(module, name, value, check):
    with mock.patch.object(module, name, value):
        return check()


def mixed_sizes():
    batch = mostly_novel(draw(256, 600, 3, 3, spread=(1,)), 2)
    is_kept = (np.arange(256) % 8 == 0)[:, None] | (batch.mask.cumsum(1) <= 12)
    return dataclasses.replace(batch, mask=batch.mask & is_kept).possible()


ALTERNATIVES = {
    "Short bags, without lanes": lambda: packed(short_bags(), lanes=None),
    "Mixed sizes, in the planned shapes": lambda: packed(mixed_sizes()),
    "Mixed sizes, in one shape": lambda: with_patch(
        layout, "_WORTH_A_COMPILATION", 1e9, lambda: packed(mixed_sizes())
    ),
    "`MIMLClassifier()`, folds in turn": lambda: with_patch(
        one_layer, "maps_folds", lambda: False, default_fit
    ),
    "`MIMLClassifier()`, folds under `vmap`": lambda: with_patch(
        one_layer, "maps_folds", lambda: True, default_fit
    ),
}


def rows(title, checks, tolerance):
    yield title, "Worst error", "Compiling, s", "A call, ms", "Verdict"
    for name, check in checks.items():
        try:
            error, compiling, seconds = check()
        except Exception:  # A device is hard to come by, so one fault must not hide the others.
            traceback.print_exc()
            error = compiling = seconds = np.nan
        failures.extend([] if error <= tolerance else [name])
        verdict = "FAILED" if name in failures else "right"
        yield name, f"{error:.0e}", f"{compiling:.1f}", f"{seconds * 1e3:,.1f}", verdict


if __name__ == "__main__":
    faulthandler.dump_traceback_later(LONGEST_SECONDS, exit=True)  # It shows what took so long.
    start = time.perf_counter()
    print(f"On {jax.default_backend()}: {machine()}", flush=True)
    print_table(rows("Value and gradient", LIKELIHOODS, TOLERANCE))
    print_table(rows("A whole fit", FITS, FIT_TOLERANCE))
    print_table(rows("Alternatives", ALTERNATIVES, TOLERANCE))
    seconds = time.perf_counter() - start
    print(f"\n{len(failures)} failed on {jax.devices()[0].device_kind}, in {seconds:.0f} s.")
    sys.exit(bool(failures))
