"""Networks with state train as a hand-written loop trains them."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import mimljax
from mimljax import Bags, fit, make_train_step
from mimljax.scorers import linear
from tests.networks import equinox_network, flax_network
from tests.planted import birds
from tests.test_training import ADAM, BAGS, START, reference_loss

SGD = optax.sgd(0.1, momentum=0.5)
HELD_OUT = birds(20, seed=1)


def by_hand(apply, model, state, steps):
    """The network sees the real rows and no others."""
    mask = np.arange(4) < BAGS.sizes[:, None]
    real = np.ones(len(BAGS.instances), bool)

    @eqx.filter_jit
    @functools.partial(eqx.filter_value_and_grad, has_aux=True)
    def loss(model, state, key):
        rows, state = apply(model, state, BAGS.instances, key=key, mask=real, training=True)
        logits = jnp.zeros((*mask.shape, 4)).at[mask].set(rows)
        return -mimljax.log_likelihood(logits, BAGS.labels, mask).mean(), state

    opt_state, losses = SGD.init(eqx.filter(model, eqx.is_inexact_array)), []
    for step in range(steps):
        (value, state), gradient = loss(model, state, jax.random.fold_in(jax.random.key(0), step))
        updates, opt_state = SGD.update(gradient, opt_state)
        model = eqx.apply_updates(model, updates)
        losses.append(value)
    return losses, model, state


def assert_close(ours, theirs):
    arrays = (jax.tree.leaves(eqx.filter(tree, eqx.is_array)) for tree in (ours, theirs))
    for pair in zip(*arrays, strict=True):
        np.testing.assert_allclose(*pair, rtol=2e-5, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("network", [flax_network, equinox_network])
def test_fit_matches_a_hand_written_loop(network):
    apply, params, state = network(0.3)
    result = fit(apply, params, BAGS, state=state, optimizer=SGD, max_steps=6)
    losses, *trained = by_hand(apply, params, state, 6)
    np.testing.assert_allclose(result.history, losses, rtol=1e-5)
    assert_close([result.params, result.state], trained)


@pytest.mark.slow
def test_padded_rows_stay_out_of_the_statistics():
    apply, params, state = flax_network(0.0)
    losses, *trained = by_hand(apply, params, state, 3)
    result = fit(apply, params, BAGS, state=state, optimizer=SGD, max_steps=3, batch_size=48)
    np.testing.assert_allclose(result.history, losses, rtol=1e-5)
    assert_close([result.params, result.state], trained)

    init, step = make_train_step(apply, SGD)
    (batch,), step = BAGS.batches(), jax.jit(step)
    spoiled = batch._replace(instances=np.where(batch.mask[..., None], batch.instances, np.nan))
    for data in (spoiled, BAGS.packed()):
        now = init(params, state)
        for _ in range(3):
            now, _ = step(now, data)
        assert_close([now.params, now.state], trained)


def test_jit_takes_an_equinox_model_as_it_is(compilations):
    model = eqx.nn.MLP(3, 4, 8, 1, key=jax.random.key(0))
    init, step = make_train_step(lambda model, x: jax.vmap(model)(x), ADAM)
    step, packed = jax.jit(step), BAGS.packed()
    state, first = step(init(model), packed)
    compilations.clear()
    for _ in range(30):
        state, last = step(state, packed)
    assert compilations == []
    assert last.loss < first.loss / 5 and state.params.activation is model.activation
    assert step(state.replace(params=model), packed)[1].loss == first.loss


@pytest.mark.slow
def test_an_equinox_state_that_is_set_outside_vmap():
    index = eqx.nn.StateIndex(jnp.int32(0))

    def apply(params, state, x, **_):
        return linear.apply(params, x), state.set(index, state.get(index) + 1)

    result = fit(apply, START, BAGS, state=eqx.nn.State(index), optimizer=ADAM, max_steps=3)
    assert result.state.get(index) == 3


def counting(params, state, x, *, key, mask, training):
    """Notes a draw from each key, and counts its calls and its real rows."""
    noted = state["draws"].at[state["calls"]].set(jax.random.uniform(key))
    after = {"calls": state["calls"] + 1, "rows": state["rows"] + mask.sum(), "draws": noted}
    return linear.apply(params, x), after if training else state


COUNTS = {"calls": np.int32(0), "rows": np.int32(0), "draws": np.zeros(200, np.float32)}


@pytest.mark.slow
@pytest.mark.parametrize(("batch_size", "calls"), [(None, 3), (10, 15)])
def test_each_step_makes_one_call_with_a_fresh_key(batch_size, calls):
    options = {"state": COUNTS, "optimizer": ADAM, "batch_size": batch_size, "max_steps": 3}
    first, second = (
        fit(counting, START, BAGS, key=jax.random.key(seed), **options).state for seed in (0, 1)
    )
    assert (first["calls"], first["rows"]) == (calls, 3 * len(BAGS.instances))
    assert len({*first["draws"][:calls].tolist(), *second["draws"][:calls].tolist()}) == 2 * calls


def with_noisy_labels(bags):
    flipped = np.random.default_rng(0).random(bags.labels.shape) < 0.4
    return bags.with_labels(bags.labels & ~flipped, bags.class_names)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [None, 10])
def test_validation_picks_the_best_step_and_patience_stops(batch_size):
    options = {"state": COUNTS, "optimizer": ADAM, "batch_size": batch_size}
    held_out = with_noisy_labels(HELD_OUT)
    result = fit(counting, START, BAGS, validation=held_out, patience=3, **options)
    losses, best = result.validation_history, result.validation_history.argmin() + 1
    assert len(losses) == len(result.history) == best + 3 and not result.converged
    assert losses.min() == pytest.approx(reference_loss(result.params, held_out), rel=1e-6)
    stopped = fit(counting, START, BAGS, max_steps=best, **options)
    assert_close([result.params, result.state], [stopped.params, stopped.state])


def test_validation_classes_are_matched_by_name():
    names = BAGS.class_names[::-1]
    turned = HELD_OUT.with_labels(HELD_OUT.label_sets, names)
    result = fit(linear.apply, START, BAGS, validation=turned, max_steps=4)
    assert result.state is None
    expected = reference_loss(result.params, HELD_OUT)
    assert result.validation_history.min() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("batch_size", [None, 10])
def test_state_and_patience_survive_a_kill(tmp_path, monkeypatch, batch_size):
    options = {"state": COUNTS, "optimizer": ADAM, "batch_size": batch_size, "patience": 3}
    options["validation"] = with_noisy_labels(HELD_OUT)
    train = functools.partial(fit, counting, START, BAGS, **options)
    alone, write = train(), mimljax.storage.write

    def write_and_die(path, content):
        write(path, content)
        if len(content["checkpoint"].get("run", {}).get("history", ())) == len(alone.history) - 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mimljax.storage, "write", write_and_die)
        train(checkpoint=tmp_path / "run", checkpoint_every=0)
    jax.tree.map(np.testing.assert_array_equal, train(checkpoint=tmp_path / "run"), alone)
    with pytest.raises(ValueError, match="other bags"):
        train(checkpoint=tmp_path / "run", validation=HELD_OUT)


def test_the_result_unpacks_as_three_and_is_a_pytree_of_five():
    result = fit(counting, START, BAGS, state=COUNTS, optimizer=ADAM, max_steps=1)
    _, history, converged = result
    assert (len(history), converged, result.validation_history) == (1, False, None)
    assert jax.device_get(result).state["calls"] == 1


def test_a_train_state_unpacks_as_its_documented_fields():
    params, _ = make_train_step(linear.apply, ADAM)[0](START)
    np.testing.assert_array_equal(params.weights, START.weights)
    _, _, state, key = make_train_step(counting, ADAM)[0](START, COUNTS, key=jax.random.key(3))
    assert state is COUNTS and key == jax.random.key(3)


@pytest.mark.parametrize(
    ("apply", "options", "message"),
    [
        (counting, {"state": COUNTS, "optimizer": None}, "needs an optimizer"),
        (linear.apply, {"patience": 3}, "Pass them as validation"),
        (linear.apply, {"patience": 0, "validation": HELD_OUT}, "at least 1"),
        (linear.apply, {"validation": Bags.from_list([np.ones((2, 5))], [[1]])}, "features"),
        (linear.apply, {"validation": HELD_OUT[:1].with_labels([{"emu"}])}, "'emu'"),
        (lambda params, x: (linear.apply(params, x), {}), {}, "pass it as state="),
        (lambda params, _, x, **__: linear.apply(params, x), {"state": {}}, "return a pair"),
        (lambda params, _, x, **__: (x, {"new": x}), {"state": {}}, "the same structure"),
    ],
)
def test_mistakes_are_named(apply, options, message):
    with pytest.raises(ValueError, match=message):
        fit(apply, START, BAGS, **{"optimizer": ADAM} | options)
