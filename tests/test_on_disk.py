"""Folders that are larger than memory. The limits are lowered, so that small files meet them."""

import dataclasses
import gc
import pickle
import shutil
import subprocess
import sys
import types
import weakref
from pathlib import Path

import h5py
import jax
import numpy as np
import optax
import pandas as pd
import pytest

import mimljax
from mimljax import Bags, MIMLClassifier, read_bags
from mimljax.bags import disk, memory, rows
from mimljax.bags.rows import as_rows
from mimljax.learning.held_out import sample_of_bags
from mimljax.learning.miml import preparing
from mimljax.model.scaling import Moments, Scaling
from mimljax.scorers import linear
from tests.planted import birds, slides

FIXED = {"scorer": "linear", "bag_model": "noisy_or", "penalty": 0.01}
FLAGS = "--model", "linear", "--penalty", 0.01


def write(folder, suffix="h5", n_bags=60):
    folder.mkdir(exist_ok=True)
    X, y = slides(n_bags, 40, shift=5)
    for number, bag in enumerate(X):
        bag = bag[: 20 + number % 21]
        if suffix == "npy":
            np.save(folder / f"s{number:02}.npy", np.asfortranarray(bag) if number % 2 else bag)
            continue
        with h5py.File(folder / f"s{number:02}.h5", "w") as file:
            file.create_dataset(
                "features", data=bag[None] if number % 2 else bag, compression="gzip"
            )
            file["coords"] = 256 * np.column_stack(np.divmod(np.arange(len(bag)), 8))
    ids = [f"s{number:02}" for number in range(n_bags)]
    table = {"bag": ids, "labels": np.where(y, "tumour", "normal")}
    pd.DataFrame(table).to_csv(folder / "labels.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write(tmp_path_factory.mktemp("slides"))


def lower_the_limits(set_attribute):
    """To 5,000 values of a scorer's inputs, and to chunks that hold only a few bags."""
    set_attribute(memory, "WORKING_BYTES", 40_000)
    set_attribute(memory, "LOADED", 1 / 40)
    set_attribute(memory, "PASS", 1 / 5)
    set_attribute(memory, "CANDIDATES", 1 / 5)
    set_attribute(preparing, "_ROWS_TO_LEARN_FROM", 512)


@pytest.fixture
def little_memory(monkeypatch):
    """Loading a whole `DiskArray` fails the test."""
    lower_the_limits(monkeypatch.setattr)
    monkeypatch.setattr(disk.DiskArray, "__array__", lambda *_, **__: pytest.fail("Loaded whole."))


@pytest.mark.parametrize("suffix", ["h5", "npy"])
def test_any_index_reads_what_memory_holds(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "WORKING_BYTES", 4800)
    write(tmp_path, suffix, 6)
    lazy, loaded = (read_bags(tmp_path, on_disk=own) for own in (True, False))
    rng, count = np.random.default_rng(0), len(loaded.instances)
    indices = [5, -1, slice(None), slice(3, 90, 17), slice(None, None, -2), slice(4, 4), [0, 17]]
    indices += [rng.integers(-count, count, (3, 9)), rng.random(count) < 0.5, (slice(None), 2)]
    indices += [(slice(None), [3, 0]), (slice(2, 9), 1), np.zeros(0, int)]
    for index in indices:
        np.testing.assert_array_equal(lazy.instances[index], loaded.instances[index])
    with pytest.raises(IndexError):
        lazy.instances[count]
    some = pickle.loads(pickle.dumps(lazy[[4, 1, 1, 0]][[3, 0, 1]]))
    assert isinstance(some.instances, disk.DiskArray)
    np.testing.assert_array_equal(np.vstack(list(some)), loaded[[0, 4, 1]].instances)
    np.testing.assert_array_equal(
        2 * lazy.instances - lazy.instances.mean(0), 2 * loaded.instances - loaded.instances.mean(0)
    )
    assert lazy.columns.keys() == loaded.columns.keys() and lazy.label_sets == loaded.label_sets


def test_options_of_the_reader_leave_the_features_on_disk(folder, little_memory, tmp_path):
    table = pd.read_csv(folder / "labels.csv")[2:].assign(patient=np.arange(58) % 10)
    table.to_csv(tmp_path / "labels.csv", index=False)
    options = {"labels_file": tmp_path / "labels.csv", "join_by": "patient", "unlabelled": "drop"}
    with pytest.warns(UserWarning, match="leaving out"):
        lazy, loaded = (
            read_bags(folder, features=["f3", "f1"], on_disk=own, **options)
            for own in (None, False)
        )
    assert isinstance(lazy.instances, disk.DiskArray) and len(lazy) == 10
    np.testing.assert_array_equal(lazy.instances[:], loaded.instances)


@pytest.mark.parametrize("scorer", ["linear", pytest.param("mlp", marks=pytest.mark.slow)])
def test_temporary_files_go_without_the_garbage_collector(
    scorer, folder, little_memory, monkeypatch
):
    """The commands seldom collect, so each fold's file would stay beside the next."""
    files = []

    def spooled(*arguments):
        made = rows.spooled(*arguments)
        files.append(weakref.ref(made))
        return made

    monkeypatch.setattr(preparing, "spooled", spooled)
    gc.disable()
    try:
        MIMLClassifier(**FIXED | {"scorer": scorer}).fit(read_bags(folder))
        assert files and [file() for file in files] == [None] * len(files)
    finally:
        gc.enable()


def test_bad_files_are_named(tmp_path):
    bags = read_bags(write(tmp_path, "npy", 12), on_disk=True)
    np.save(tmp_path / "s03.npy", np.float32([[0, np.nan, 0, 0]] * 30))
    with pytest.raises(ValueError, match=r"s03.npy: it has changed"):
        MIMLClassifier(**FIXED).fit(bags)
    with pytest.raises(ValueError, match=r"Bag 's03' has a missing value.*impute"):
        MIMLClassifier(**FIXED).fit(read_bags(tmp_path, on_disk=True))
    np.save(tmp_path / "s03.npy", np.ones((2, 5)))
    with pytest.raises(ValueError, match=r"Bag 's03' has shape \(2, 5\)"):
        read_bags(tmp_path, on_disk=True)
    with pytest.raises(ValueError, match=r"on_disk.*needs"):
        read_bags(pd.DataFrame({"bag": ["a"], "f": [1.5]}), on_disk=True)


@pytest.mark.parametrize("bag_model", ["noisy_or", "label_set"])
def test_training_from_disk_finds_the_same_optimum(folder, little_memory, bag_model):
    settings = FIXED | {"bag_model": bag_model, "tolerance": 1e-7, "novel_weight": 0.9}
    lazy, loaded = read_bags(folder), read_bags(folder, on_disk=False)
    weights = np.arange(60) % 4
    streamed, whole = (MIMLClassifier(**settings).fit(own, None, weights) for own in (lazy, loaded))
    np.testing.assert_allclose(streamed.history_[:4], whole.history_[:4], rtol=2e-5)
    np.testing.assert_allclose(streamed.history_[-1], whole.history_[-1], rtol=2e-5)
    np.testing.assert_allclose(streamed.predict_proba(lazy), whole.predict_proba(loaded), atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("bag_model", ["noisy_or", "attention"])
def test_settings_are_chosen_on_a_sample_with_progress(folder, little_memory, bag_model):
    """With 16 landmarks even the sample is too large, so its folds are read from disk too."""
    bags, said = read_bags(folder), []
    model = MIMLClassifier(bag_model=bag_model, n_landmarks=16, width=2, impute=True)
    model.fit(bags, np.arange(60) % 2, progress=lambda *own: said.append(own))
    assert model.score(*slides(200, 30, seed=1, shift=5, share=0.07)) >= 0.9
    on_the_sample = pytest.approx(model.settings_["penalty"] * 60 / 40, rel=0.005)
    assert on_the_sample in [trial["penalty"] for trial in model.trials_]
    shares, doing = zip(*said, strict=True)
    assert list(shares) == sorted(shares) and {"Preparing the features", "Training (step 3)"} < set(
        doing
    )


def test_the_sample_holds_every_label_in_whole_bags(little_memory):
    labels = np.zeros((3000, 2), bool)
    labels[::2, 0] = labels[[7, 1999], 1] = True
    bags = Bags.from_arrays(np.zeros((30_000, 5)), [10] * 3000, labels)
    chosen = sample_of_bags(bags, 1.0 * (np.arange(3000) > 2), 5, 0)
    assert chosen.sum() == 100 and chosen[[7, 1999]].all() and not chosen[:3].any()


@pytest.mark.parametrize("kind", ["standard", "rank"])
def test_a_feature_that_the_sample_misses_is_still_scaled(kind):
    values = np.random.default_rng(0).normal(1e6, 1, (90_000, 3))
    values[:, 1:], values[777, 1], values[5, 2] = 0.1, 9, 9
    is_used = np.arange(90_000) > 5
    scaling = Scaling.learn(values[-99:], kind, Moments.of(as_rows(values), is_used))
    np.testing.assert_allclose(scaling.factor, [*1 / values[6:, :2].std(0), 0], rtol=1e-11)
    rare, usual = scaling.apply(values[777:779])[:, 1]
    assert rare > usual + 1


class Killed(Exception):
    pass


def kill_at(activity):
    def progress(done, doing):
        if doing.startswith(activity):
            raise Killed

    return progress


@pytest.mark.slow
@pytest.mark.parametrize(
    ("on_disk", "activity"),
    [
        (True, "Training (step 4"),
        (True, "Preparing"),
        (True, "Trying settings (2"),
        (False, "Training ("),
    ],
)
def test_a_killed_fit_resumes_to_the_same_model(folder, little_memory, tmp_path, on_disk, activity):
    bags, said = read_bags(folder, on_disk=on_disk), []
    settings = FIXED | {"penalty": "auto"}
    saving = {"checkpoint": tmp_path / "checkpoint", "checkpoint_every": 0}
    MIMLClassifier(**settings).fit(bags).save(tmp_path / "whole")
    with pytest.raises(Killed):
        MIMLClassifier(**settings).fit(bags, progress=kill_at(activity), **saving)
    resumed = MIMLClassifier(**settings).fit(
        bags, progress=lambda _, own: said.append(own), **saving
    )
    resumed.save(tmp_path / "resumed")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()
    assert ("Trying settings (1)" in said) == activity.startswith("Trying")
    assert "Training (step 4)" not in said or not activity.startswith("Training")


@pytest.mark.slow
def test_a_checkpoint_of_a_small_fit_resumes_and_refuses_any_other(tmp_path):
    bags, path = birds(), tmp_path / "checkpoint"
    model = MIMLClassifier(n_landmarks=16, width=1, scaling="standard", novel_weight=0.9)
    expected = model.fit(bags).predict_proba(bags)
    with pytest.raises(Killed):
        model.fit(bags, checkpoint=path, checkpoint_every=0, progress=kill_at("Training ("))
    np.testing.assert_array_equal(model.fit(bags, checkpoint=path).predict_proba(bags), expected)
    kept, moved = path.read_bytes(), dataclasses.replace(bags, instances=bags.instances + 1e-3)
    start = linear.Params(np.zeros((3, 4), np.float32), np.zeros(4, np.float32))
    for other in (
        lambda: model.fit(moved, checkpoint=path),
        lambda: model.fit(bags, None, np.arange(48), checkpoint=path),
        lambda: model.set_params(width=2).fit(bags, checkpoint=path),
        lambda: mimljax.fit(linear.apply, start, bags, checkpoint=path),
    ):
        with pytest.raises(ValueError, match="with other bags"):
            other()
    assert path.read_bytes() == kept


@pytest.mark.slow
def test_a_memory_map_is_trained_on_from_disk(little_memory, tmp_path):
    X, y = slides(60, 40, shift=5)
    np.save(tmp_path / "all.npy", np.vstack(X))
    bags = Bags.from_arrays(np.load(tmp_path / "all.npy", mmap_mode="r"), [40] * 60, y)
    held_out, _ = mimljax.cross_validate(MIMLClassifier(**FIXED), bags, 3, likelihoods=False)
    assert (held_out.bag_labels[:, 1] == y).mean() >= 0.95


@pytest.mark.slow
def test_fit_reads_minibatches_from_a_folder(folder, little_memory):
    start = linear.Params(np.zeros((4, 3), np.float32), np.zeros(3, np.float32))
    options = {"optimizer": optax.adam(0.1), "batch_size": 8, "max_steps": 2}
    lazy, loaded = (
        mimljax.fit(linear.apply, start, read_bags(folder, on_disk=own), **options)
        for own in (True, False)
    )
    np.testing.assert_array_equal(lazy.params.weights, loaded.params.weights)


@pytest.fixture
def largest_read(monkeypatch):
    """The most rows that were read from a folder at once."""
    read, counts = disk.DiskArray._read, [0]

    def counting(self, numbers):
        counts.append(len(numbers))
        return read(self, numbers)

    monkeypatch.setattr(disk.DiskArray, "_read", counting)
    return lambda: max(counts)


@pytest.mark.slow
def test_fit_takes_the_steps_of_memory_without_loading_a_folder(
    folder, little_memory, largest_read
):
    start = linear.Params(np.zeros((4, 3), np.float32), np.zeros(3, np.float32))
    options = {"penalty": 0.01, "weights": np.arange(60) % 4, "max_steps": 6}
    lazy, loaded = (
        mimljax.fit(linear.apply, start, bags, validation=bags[10:], **options)
        for bags in (read_bags(folder), read_bags(folder, on_disk=False))
    )
    assert 0 < largest_read() < len(read_bags(folder).instances) / 3
    np.testing.assert_allclose(lazy.history, loaded.history, rtol=2e-5)
    np.testing.assert_allclose(lazy.validation_history, loaded.validation_history, rtol=2e-5)
    with pytest.raises(UserWarning, match=r"loads all .* batch_size"):
        mimljax.fit(linear.apply, start, read_bags(folder), optimizer=optax.adam(0.1))


@pytest.mark.slow
def test_fit_reads_instances_of_any_shape_from_a_map(little_memory, tmp_path):
    X, y = slides(60, 40, shift=5)
    np.save(tmp_path / "all.npy", np.vstack(X).reshape(-1, 2, 2))
    start = linear.Params(np.zeros((2, 3), np.float32), np.zeros(3, np.float32))

    def apply(params, x):
        return linear.apply(params, x).sum(1)

    lazy, loaded = (
        mimljax.fit(apply, start, Bags.from_arrays(rows, [40] * 60, y), max_steps=4).history
        for rows in (np.load(tmp_path / "all.npy", mode) for mode in ("r", None))
    )
    np.testing.assert_allclose(lazy, loaded, rtol=2e-5)


@pytest.mark.slow
def test_the_commands_never_load_the_folder(folder, little_memory, command, tmp_path):
    model, table, report = (tmp_path / name for name in ("model", "tiles.csv", "report.html"))
    assert "left on disk" in command("inspect", folder).out
    running = "--checkpoint", tmp_path / "run", "--devices", 1
    fitted = command("fit", folder, "-o", model, *FLAGS, *running, "--false-alarm-rate", 0.1)
    assert fitted.code == 0 and "% Training (step" in fitted.err
    outputs = "-o", table, "--report", report, "--review", tmp_path / "review.csv"
    assert command("predict", model, folder, *outputs).code == 0
    assert "Heat maps" in report.read_text()
    assert command("predict", model, folder, "-o", tmp_path / "all.csv", "--in-memory").code == 0
    assert table.read_bytes() == (tmp_path / "all.csv").read_bytes()
    flags = "--bag-model", "label_set", "--novel-weight", 0.9, "--folds", 2, "--report", report
    scored = command("evaluate", folder, *FLAGS, *flags, *running, "--negative-label", "normal")
    assert scored.code == 0 and "only 500 of the" in scored.err and (tmp_path / "run.2").exists()
    assert "--devices is 9, but" in command("fit", folder, "-o", model, "--devices", 9).err


def test_a_blank_slide_is_left_out_of_a_fit_by_groups(command, tmp_path):
    labels = write(tmp_path, "npy", 12) / "labels.csv"
    pd.read_csv(labels).assign(case=np.arange(12) // 2).to_csv(labels, index=False)
    np.save(tmp_path / "s04.npy", np.zeros((0, 4)))
    fitted = command("fit", tmp_path, "--on-disk", "--group", "case", "-o", tmp_path / "m", *FLAGS)
    assert fitted.code == 0 and "1 of 12 bags are empty: 's04'" in fitted.err


def test_what_cannot_be_done_from_disk_says_so(folder, little_memory, monkeypatch):
    bags = read_bags(folder)
    with pytest.raises(ValueError, match="needs the bags in memory"):
        MIMLClassifier(**FIXED, solver="em", miss_rate=0).fit(bags)
    with pytest.raises(ValueError, match="takes no checkpoint"):
        mimljax.MILBoostClassifier().fit(bags, checkpoint="unused")
    with pytest.raises(UserWarning, match="loads all"):
        mimljax.MILBoostClassifier().fit(bags)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10))
    with pytest.raises(ValueError, match="Set TMPDIR"):
        MIMLClassifier(**FIXED).fit(bags)


def on_four_devices(folder):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    lower_the_limits(setattr)
    for on_disk, bag_model in [(True, "noisy_or"), (False, "noisy_or"), (True, "attention")]:
        bags = read_bags(folder, on_disk=on_disk)
        model = MIMLClassifier(**FIXED | {"bag_model": bag_model})
        one, four = (
            model.fit(bags, mesh=own).history_ for own in (None, jax.make_mesh((4,), ("a",)))
        )
        np.testing.assert_allclose(four[:6], one[:6], rtol=2e-5)


@pytest.mark.slow
def test_four_devices_take_the_same_steps_as_one(folder):
    script = f"from tests.test_on_disk import on_four_devices; on_four_devices({str(folder)!r})"
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True, timeout=400
    )
