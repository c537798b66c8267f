"""Training that streams from disk, resumes from checkpoints, and approximates when asked."""

import functools

import jax
import numpy as np
import optax
import pytest

import mimljax
from mimljax import Bags, BagWarning, fit
from mimljax.bags import memory
from mimljax.scorers import linear
from tests.test_training import ADAM, BAGS, START, reference_loss

MINIBATCHES = {"optimizer": ADAM, "batch_size": 10, "max_steps": 3}


@pytest.fixture
def on_disk(tmp_path):
    np.save(tmp_path / "instances.npy", BAGS.instances)
    return lambda mode: np.load(tmp_path / "instances.npy", mmap_mode=mode)


def test_mapped_bags_train_as_those_in_memory_do(on_disk):
    bags = Bags.from_arrays(on_disk("r"), BAGS.sizes, BAGS.labels)
    assert isinstance(bags.instances, np.memmap) and list(bags[[47, 3]].ids) == ["47", "3"]
    streamed, held = (fit(linear.apply, START, data, **MINIBATCHES) for data in (bags, BAGS))
    np.testing.assert_array_equal(streamed.params.weights, held.params.weights)


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_a_change_to_mapped_instances_is_kept_and_checked(on_disk, mode, monkeypatch):
    monkeypatch.setattr(memory, "WORKING_BYTES", 1600)
    instances = on_disk(mode)
    instances[BAGS.offsets[40] + 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"Bag '40'.*column 2, at its instance 1\b"):
        fit(linear.apply, START, Bags.from_arrays(instances[:], BAGS.sizes, BAGS.labels))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [([0, 2, 7], "add up to 9"), ([8, -1], "at least 0"), ([3.5, 3.5], "whole")],
)
def test_sizes_that_do_not_fit(sizes, message):
    with pytest.raises(ValueError, match=message):
        Bags.from_arrays(np.ones((7, 3)), sizes)


NOISY = optax.chain(optax.add_noise(0.01, 0.5, key=0), optax.adam(0.1, mu_dtype="bfloat16"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "writes"),
    [(MINIBATCHES | {"optimizer": NOISY}, 8), ({"max_steps": 80, "tolerance": 0}, 2)],
    ids=["within a pass", "lbfgs"],
)
def test_a_killed_run_resumes_to_the_same_parameters(tmp_path, monkeypatch, options, writes):
    train = functools.partial(fit, linear.apply, START, BAGS, penalty=1e-4, **options)
    write, written = mimljax.storage.write, []

    def write_and_die(*arguments):
        write(*arguments)
        written.append(dict(arguments[1]["checkpoint"]))
        if len(written) == writes:
            raise KeyboardInterrupt

    monkeypatch.setattr(mimljax.storage, "write", write_and_die)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoint=tmp_path / "run", checkpoint_every=0)
    alone, resumed = train(), train(checkpoint=tmp_path / "run")
    assert 0 < len(written[writes]["run"]["history"]) < len(alone.history)
    jax.tree.map(np.testing.assert_array_equal, resumed, alone)


def test_a_checkpoint_serves_its_own_run_only(tmp_path):
    train = functools.partial(fit, linear.apply, checkpoint=tmp_path / "run", **MINIBATCHES)
    train(START, BAGS)
    assert len(train(START, BAGS, max_steps=4).history) == 4
    moved = Bags.from_arrays(BAGS.instances + 1, BAGS.sizes, BAGS.labels)
    for bags, options in [(moved, {}), (BAGS, {"penalty": 1}), (BAGS, {"batch_size": 9})]:
        with pytest.raises(ValueError, match="other bags, starting parameters or settings"):
            train(START, bags, **options)
    with pytest.raises(ValueError, match="is a checkpoint"):
        mimljax.load(tmp_path / "run")
    (tmp_path / "run").write_text("my notes")
    with pytest.raises(ValueError, match="not a checkpoint"):
        train(START, BAGS)
    assert (tmp_path / "run").read_text() == "my notes"


@pytest.mark.parametrize("options", [{}, MINIBATCHES | {"optimizer": optax.sgd(0.0)}])
def test_bags_whose_plain_probabilities_underflow_train_exactly(options):
    sharp = START._replace(weights=-60 * np.eye(3, 4, 1, np.float32))
    history = fit(linear.apply, sharp, BAGS, **options | {"max_steps": 1}).history
    assert history[0] == pytest.approx(reference_loss(sharp, BAGS), rel=1e-6)


def crowded_bags():
    """Twenty bags with up to 3 of 25 classes, and four with them all."""
    rng = np.random.default_rng(0)
    truth = [rng.choice(rng.choice(25, 3), 8) for _ in range(20)] + [np.arange(50) % 25] * 4
    instances = [rng.normal(4 * np.eye(25)[bag], 0.3) for bag in truth]
    return Bags.from_list(instances, [set(bag) for bag in truth], truth=truth)


@pytest.mark.slow
def test_only_the_bags_over_the_stated_size_are_approximated():
    bags, start = crowded_bags(), linear.init(jax.random.key(0), 25, 26, scale=0.5)
    with pytest.raises(ValueError, match=r"'20' has 25 labels.*approximate_above"):
        fit(linear.apply, start, bags)
    weights = np.arange(24) < 20
    with pytest.warns(BagWarning, match="approximates 4 of 24 bags, those with more than 3"):
        few = fit(linear.apply, start, bags, approximate_above=3, weights=weights, max_steps=1)
        every = fit(linear.apply, start, bags, approximate_above=3, penalty=0.01)
    assert few.history[0] == pytest.approx(reference_loss(start, bags[weights]), rel=1e-6)
    seen = bags.labels[weights].any(0)[bags[~weights].truth.astype(int)]
    found = np.asarray(linear.apply(every.params, bags[~weights].instances)).argmax(1) - 1
    assert every.converged and np.mean((found == bags[~weights].truth)[seen]) > 0.7


@pytest.mark.slow
def test_a_bag_that_was_sliced_out_leaves_no_trace():
    bags, start = crowded_bags(), linear.init(jax.random.key(0), 25, 26)
    bags.packed(approximate_above=3)
    history = fit(linear.apply, start, bags[:20], max_steps=1).history
    assert history[0] == pytest.approx(reference_loss(start, bags[:20]), rel=1e-6)
    assert {batch.max_labels for batch in bags[:20].batches(8)} == {3}


@pytest.mark.parametrize("threshold", [0, 2, 5, 9])
def test_exact_and_approximated_bags_never_share_a_batch(threshold):
    rng = np.random.default_rng(threshold)
    labels = rng.random((200, 30)) < rng.random((200, 1)) ** 3
    bags = Bags.from_list([np.ones((n, 1)) for n in rng.integers(30, 200, 200)], labels)
    for batch in bags.batches(16, approximate_above=threshold):
        counts = batch.labels[batch.weights > 0].sum(1)
        assert set(counts > threshold) == {batch.max_labels > threshold}
