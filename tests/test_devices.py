"""Several devices and processes give what one gives, and accelerators can take the programs."""

import functools
import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import optax
import pytest

import mimljax
from mimljax.likelihood import members
from mimljax.likelihood.models import Attention, LabelSet, PerClass
from mimljax.scorers import gated, linear, mlp
from mimljax.training import boosting
from mimljax.training.network import Network
from mimljax.training.objective import Objective, mean_log_likelihood
from mimljax.training.solvers import base
from mimljax.training.solvers.lbfgs import LBFGS
from tests import on_devices
from tests.planted import CONTEXTS, birds, imperfect_birds

on_one_device = functools.cache(on_devices.train)


def assert_all_match_one_device(*arguments):
    script = [sys.executable, "-m", "tests.on_devices"]
    options = {"cwd": Path(__file__).parents[1], "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([*script, *map(str, own)], **options) for own in arguments]
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(arguments)
    for output in outputs:
        for solver, numbers in json.loads(output.splitlines()[-1]).items():
            np.testing.assert_allclose(numbers, on_one_device(solver), atol=2e-5, err_msg=solver)


@pytest.mark.slow
def test_four_devices_with_47_bags():
    assert_all_match_one_device([4])


@pytest.mark.slow
def test_arrays_sharded_over_explicit_axes():
    script = [sys.executable, "-m", "tests.on_explicit_axes"]
    subprocess.run(script, cwd=Path(__file__).parents[1], check=True, timeout=400)


@pytest.mark.slow
def test_two_processes_with_30_and_17_bags(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert_all_match_one_device([2, port, 0, tmp_path], [2, port, 1, tmp_path])


def likelihood(n, k, method="exact"):
    def total(logits, labels):
        return mimljax.log_likelihood(logits, labels, max_labels=k, method=method).sum()

    return jax.value_and_grad(total), np.zeros((4, n, k + 1), np.float32), np.ones((4, k), bool)


def optax_step():
    init, step = mimljax.make_train_step(mlp.apply, optax.adam(0.1))
    return step, init(mlp.init(jax.random.key(0), 3, 4)), next(birds().batches())


def lbfgs_step(bags, model):
    state = base.start(LBFGS(), linear.init(jax.random.key(0), 3, 4))
    step = functools.partial(base.step.__wrapped__, LBFGS())
    objective = Objective(Network(linear.apply), model)
    return functools.partial(step, objective), bags.packed(), state, base.Stop(10, 1e-5)


def slopes_of(model, classes, size, **options):
    """A single layer's likelihood, on bags that need padding."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(size // 2, size, 40)
    labels = rng.random((40, classes)) < 0.4
    data = model.limits.pack(mimljax.Bags.from_arrays(np.ones((sizes.sum(), 1)), sizes, labels))
    logits = np.zeros((len(data.instances), classes + model.limits.has_novel_class), np.float32)
    return jax.grad(functools.partial(mean_log_likelihood, model)), logits, data._replace(**options)


def attention():
    layers = gated.with_gate((linear.init(jax.random.key(0), 3, 3),), 2, 3.0, 0)
    objective = Objective(Network(gated.apply), Attention())
    return jax.grad(objective.loss, has_aux=True), jax.device_put(layers), birds().packed()


def booster(model):
    data = boosting.binned(birds(), model, np.ones(48), [np.arange(48) < 9])
    rounds = functools.partial(boosting.run_rounds, boosting.Schedule(5, 4, 2, 64), model)
    bias = np.zeros(3 + model.limits.has_novel_class, np.float32)
    return rounds, boosting.Rates(0.1, 5.0, 3), data, bias, jax.random.key(0)


PROGRAMS = {
    "long bags": lambda: likelihood(2000, 3),
    "belief propagation": lambda: likelihood(40, 30, "bp"),
    "optax step": optax_step,
    "L-BFGS": lambda: lbfgs_step(birds(), LabelSet(contexts=CONTEXTS)),
    "imperfect labels": lambda: lbfgs_step(
        imperfect_birds(), LabelSet(True, 1, None, 0.1, CONTEXTS)
    ),
    "attention": attention,
    "slides": lambda: slopes_of(PerClass(), 1, 2000),
    "slides, one class": lambda: slopes_of(LabelSet(), 1, 2000),
    "slides, label sets": lambda: slopes_of(LabelSet(contexts=CONTEXTS), 3, 2000),
    "short bags, no lanes": lambda: slopes_of(LabelSet(), 3, 20, lanes=None),
    "noisy-OR booster": lambda: booster(PerClass()),
    "label-set booster": lambda: booster(LabelSet()),
}


@functools.cache
def lowered(name):
    function, *arguments = PROGRAMS[name]()
    flat = jax.jit(lambda leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves))))
    leaves, structure = jax.tree.flatten(arguments)
    with mock.patch.object(boosting, "_loops_are_faster", lambda: False):
        return jax.export.export(flat, platforms=["cuda", "tpu"])(leaves).mlir_module()


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_main_path_lowers_for_accelerators(name):
    program = lowered(name)
    assert "xf64" not in program and "<f64" not in program and "callback" not in program
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert [line for line in products if "HIGHEST" not in line] == []


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_scatter_may_collide(name):
    """Apart from the booster's histograms, whose sums are complex."""
    scatters = re.findall(r'"stablehlo.scatter".*\n.*', lowered(name))
    assert scatters or not name.startswith("slides")
    colliding = [text for text in scatters if "unique_indices = true" not in text]
    assert [text for text in colliding if "complex" not in text] == []


def test_the_indices_of_padding_are_as_unique_as_the_program_says():
    (block,) = birds().packed().blocks
    count = int(block.mask.sum())
    indices = np.asarray(members.apart(jax.numpy.asarray(block.rows), block.mask, count))
    assert len(np.unique(indices)) == block.mask.size > count
    assert indices[~block.mask].min() >= count


def test_a_device_that_runs_out_of_memory_is_a_message(command, monkeypatch, tmp_path):
    def learn(*arguments, **options):
        return jax.numpy.zeros((2**30, 2**20)).block_until_ready()

    birds_file = tmp_path / "birds.csv"
    birds_file.write_text("bag,labels,pitch\na,jay,1.5\na,jay,2.5\nb,owl,0.5\n")
    monkeypatch.setattr("mimljax.cli.fit.learn", learn)
    outcome = command("fit", birds_file, "-o", tmp_path / "model")
    assert outcome.code == 1 and "JAX_PLATFORMS=cpu" in outcome.err
