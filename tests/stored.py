"""The models and checkpoints that each release left in `files/`, and what they answered.

A new format version adds its own, once: `python -m tests.stored`. For an earlier one, run this
file from a checkout of that release. Stored files are never written again.

A checkpoint holds a checksum of its inputs, so the data uses no random numbers.
"""

import contextlib
import json
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import optax

import mimljax
from mimljax import storage
from mimljax.scorers import mlp
from tests import sounds

FILES = Path(__file__).parent / "files"
CLASSES, FEATURES = ["jay", "owl", "wren"], ["pitch", "length", "slope"]


def instances_of(bag, size):
    """The bits of `bag` say which of the first three instances stand out."""
    noise = (np.arange(3 * size).reshape(size, 3) + 7 * bag) ** 2 % 23 / 16
    return (noise + 3 * np.eye(size, 3) * (bag >> np.arange(3) & 1)).astype(np.float32)


INSTANCES = [instances_of(bag, 3 + bag % 3) for bag in range(40)]
MATRIX = np.arange(40)[:, None] >> np.arange(3) & 1
SETS = [{CLASSES[column] for column in np.flatnonzero(row)} for row in MATRIX]
SELDOM_CHECKED = np.where(np.arange(40)[:, None] < [40, 40, 12], MATRIX, np.nan)
TWO_LABELS = np.where(MATRIX[:, 0], "ill", "well").tolist()
THREE_LABELS = np.where(MATRIX[:, 0], "jay", np.where(MATRIX[:, 1], "owl", "wren")).tolist()
BAGS = mimljax.Bags.from_list(INSTANCES, MATRIX, class_names=CLASSES, feature_names=FEATURES)
# A training bag, a new one, and one that is larger than any in training.
ASKED = [5, 42, 51]
NEW = mimljax.Bags.from_list(map(instances_of, ASKED, [5, 3, 8]), feature_names=FEATURES)

LINEAR = {"scorer": "linear", "penalty": 0.03}
KERNEL = {"n_landmarks": 8, "penalty": 0.01, "width": 1, "scaling": "rank"}
NETWORK = {"scorer": "mlp", "hidden": (4,), "penalty": 0.03, "scaling": "shared"}
PER_CLASS = {"bag_model": "noisy_or", "positive_label": "ill"}
RATE = {"false_alarm_rate": 0.1}

# For each model: the first version that could write it, its class, its settings and its labels.
MODELS = {
    "contexts": (2, "MIMLClassifier", KERNEL | {"contexts": 1, "miss_rate": 0.1}, SETS),
    "network": (2, "MIMLClassifier", NETWORK | {"novel_weight": 0.9, "impute": True}, None),
    "two-labels": (2, "MIMLClassifier", LINEAR | PER_CLASS, TWO_LABELS),
    "booster": (2, "MILBoostClassifier", {"n_rounds": 4, "depth": 1}, 2 * MATRIX - 1),
    "bmcl": (2, "BMCL", {"n_rounds": 2}, None),
    "sd": (2, "SD", {}, None),
    "bamic": (2, "BAMIC", {"n_starts": 2}, None),
    "m3ic": (2, "M3IC", {}, None),
    "thresholds": (3, "MIMLClassifier", LINEAR | RATE | {"novel_weight": 0.9}, SETS),
    "two-labels-threshold": (3, "MIMLClassifier", LINEAR | RATE | PER_CLASS, TWO_LABELS),
    "seldom-checked": (3, "MIMLClassifier", LINEAR | {"contexts": 2}, SELDOM_CHECKED),
    "attention": (4, "MIMLClassifier", LINEAR | {"bag_model": "attention"}, THREE_LABELS),
    "soft-maximum": (4, "MIMLClassifier", LINEAR | {"bag_model": "log_sum_exp"}, SETS),
    "yes-or-no": (5, "MIMLClassifier", LINEAR | {"positive_label": "ill"}, TWO_LABELS),
    "own-scorer": (5, "MIMLClassifier", LINEAR | {"scorer": mlp, "contexts": 1}, SETS),
}


def fitted(name):
    _, kind, settings, y = MODELS[name]
    return getattr(mimljax, kind)(**settings).fit(BAGS, y)


def loaded(path, name):
    return mimljax.load(path, scorer=mlp if name.endswith("own-scorer.mimljax") else None)


def _plain(value):
    if value is mlp:
        return value.__name__
    if isinstance(value, dict):
        return {name: _plain(own) for name, own in value.items()}
    if isinstance(value, set):
        return sorted(value)
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(own) for own in value]
    value = value.item() if isinstance(value, np.generic) else value
    return float(f"{value:.7g}") if isinstance(value, float) else value


def answers_of(model):
    """All that the model shows through its documented names, as JSON values."""
    attributes = (
        "classes_ feature_names_in_ thresholds_ settings_ trials_ history_ converged_ "
        "feature_importances_ n_rounds_ labels_"
    )
    methods = (
        "predict predict_proba predict_instances predict_instance_proba unfamiliarity_scores "
        "attention_weights"
    )
    found = {"class": type(model).__name__, "arguments": model.get_params()}
    found |= {name: getattr(model, name) for name in attributes.split() if hasattr(model, name)}
    for name in methods.split():
        # A file from before unfamiliarity refuses to score it.
        with contextlib.suppress(AttributeError, ValueError):
            found[name] = getattr(model, name)(NEW)
    if hasattr(model, "log_likelihood"):
        labels = model.predict(NEW)
        found["log_likelihood"] = model.log_likelihood(NEW, labels)
        found["posterior"] = model.predict_instance_proba(NEW, labels)
        record = mimljax.annotate(model, NEW)
        found |= {name: getattr(record, name, None) for name in ("thresholds", "trained_on")}
    return _plain({name: value for name, value in found.items() if value is not None})


def _sound_bags(folder, numbers, **options):
    """Beeps in a fast sweep, which stands in for noise. The bits of a number say which beeps."""
    for number in numbers:
        hiss = 0.01 * np.sin((np.arange(2.0 * sounds.RATE) + 999 * number) ** 2)
        beeps = [(0.3 + bit, 0.6 + bit, 700 + 1500 * bit) for bit in range(2) if number >> bit & 1]
        sounds.write(Path(folder, f"{number}.wav"), sounds.with_beeps(hiss, beeps))
    return mimljax.read_bags(folder, **options)


def sound_answers(model, folder):
    return _plain(model.predict_instance_proba(_sound_bags(folder, [19], like=model))[0])


def write_sound_files():
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        bags = _sound_bags(old, range(12), window=0.4, hop=0.3)
        model = mimljax.MIMLClassifier(**LINEAR | {"penalty": 3}).fit(bags, MATRIX[:12, :2])
        path = FILES / "sound" / f"version{storage.FORMAT_VERSION}.mimljax"
        path.parent.mkdir(exist_ok=True)
        model.save(path)
        path.with_suffix(".json").write_text(json.dumps(sound_answers(model, new)) + "\n")


def _apply(params, x):
    return x @ params["weights"] + params["bias"][None]


def _function_run(path, **options):
    start = {"weights": np.eye(3, 4, dtype=np.float32), "bias": np.zeros(4, np.float32)}
    saving = {"checkpoint": path, "checkpoint_every": 0}
    result = mimljax.fit(_apply, start, BAGS, penalty=0.01, tolerance=0, **saving, **options)
    return {"history": result.history, "learned": np.ravel(result.params["weights"])}


def _estimator_run(path):
    model = mimljax.MIMLClassifier(**KERNEL | {"penalty": "auto", "contexts": 1})
    model.fit(BAGS, groups=np.arange(40) // 2, checkpoint=path, checkpoint_every=0)
    return {"history": model.history_, "learned": model.predict_proba(NEW).ravel()}


_MINIBATCHES = {"optimizer": optax.adam(0.05), "batch_size": 16, "validation": BAGS[:8]}
# For each run: the first version that could write it, the writes before the kill, and the run.
RUNS = {
    "fit": (2, 2, lambda path: _function_run(path, max_steps=40)),
    "validated": (2, 9, lambda path: _function_run(path, max_steps=5, **_MINIBATCHES)),
    "estimator": (4, 4, _estimator_run),
}


class _Killed(Exception):
    pass


def _leave_checkpoint(run, path, writes):
    write, count = storage.write, iter(range(1, writes + 1))

    def write_then_die(*arguments):
        write(*arguments)
        if next(count) == writes:
            raise _Killed

    with mock.patch.object(storage, "write", write_then_die), contextlib.suppress(_Killed):
        run(path)


def write_files():
    version, answers = storage.FORMAT_VERSION, {}
    folder = FILES / f"version{version}"
    folder.mkdir()
    for name in (name for name, (since, *_) in MODELS.items() if since <= version):
        model = fitted(name)
        model.save(folder / f"{name}.mimljax")
        answers[f"{name}.mimljax"] = answers_of(model)
    for name, (since, writes, run) in RUNS.items():
        if since <= version:
            _leave_checkpoint(run, folder / f"{name}.checkpoint", writes)
            answers[f"{name}.checkpoint"] = _plain(run(None))
    lines = (f"{json.dumps(name)}: {json.dumps(own)}" for name, own in answers.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Wrote {folder} with {Path(mimljax.__file__).parent}", file=sys.stderr)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        write_files()
        write_sound_files()
