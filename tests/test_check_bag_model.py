import ast
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mimljax
from mimljax.testing import check_bag_model, claims
from proofs.bag_models import label_set

SMALL = {"classes": 1, "sizes": (1, 2, 3), "draws": 1}


def two_or_more(logits, labels, hidden):
    log_p = jax.nn.log_softmax(logits)[jnp.arange(len(hidden)), hidden].sum()
    return jnp.where((hidden.sum() >= 2) == labels[0], log_p, -jnp.inf)


def chance(logits, labels, mask):
    p = jnp.where(mask, jax.nn.softmax(jnp.where(mask[..., None], logits, 0))[..., 1], 0)
    few = (1 - p).prod(-1) * (1 + (p / (1 - p)).sum(-1))
    return jnp.where(labels[..., 0], 1 - few, few)


def right(logits, labels, mask):
    possible = ~labels[..., 0] | (mask.sum(-1) >= 2)
    value = jnp.log(jnp.where(possible, chance(logits, labels, mask), 1))
    return jnp.where(possible, value, -jnp.inf)


def failure(bag_model, log_joint=two_or_more, **options):
    with pytest.raises(AssertionError) as raised:
        check_bag_model(bag_model, log_joint, **SMALL | options)
    return str(raised.value)


@pytest.mark.slow
def test_our_own_model_passes_with_no_keywords():
    check_bag_model(mimljax.log_likelihood, label_set)


def for_one_bag(logits, labels, mask):
    n, _ = logits.shape
    return right(logits, labels, mask.reshape(n))


@pytest.mark.parametrize(
    "bag_model",
    [right, for_one_bag, lambda *bag, max_labels: right(*bag) * max_labels],
    ids=["batched", "for one bag", "with max_labels"],
)
def test_a_right_model_passes(bag_model):
    check_bag_model(bag_model, two_or_more, **SMALL)


@pytest.mark.slow
def test_the_definition_may_be_plain_python():
    def in_python(logits, labels, hidden):
        if (hidden.tolist().count(1) >= 2) != bool(labels[0]):
            return -np.inf
        return sum(jax.nn.log_softmax(logits)[i, int(c)] for i, c in enumerate(hidden))

    check_bag_model(right, in_python, **SMALL)
    assert failure(lambda *bag: 1.001 * right(*bag), in_python).startswith(claims.VALUE.failure)


def only_traced(logits, labels, mask):
    return right(logits, labels, mask) + 0.01 * isinstance(logits, jax.core.Tracer)


def only_direct(logits, labels, mask):
    return right(logits, labels, mask) + 0.01 * (not isinstance(logits, jax.core.Tracer))


def wrong_rule(logits, labels, mask):
    slipped = jax.custom_jvp(lambda value: value + 0.01)
    slipped.defjvp(lambda at, along: (at[0], along[0]))
    return slipped(right(logits, labels, mask))


def wrong_under_vmap(logits, labels, mask):
    slip = jax.custom_batching.custom_vmap(lambda flag: jnp.zeros(()))
    slip.def_vmap(lambda size, mapped, flags: (jnp.full(size, 0.01), True))
    return right(logits, labels, mask) + slip(labels)


def unguarded(logits, labels, mask):
    factor = jnp.where(labels[..., 0], jnp.minimum(mask.sum(-1) - 1.0, 1), 1)
    return jnp.log(chance(logits, labels, mask) * factor)


def times_a_flag(logits, labels, mask):
    """XLA turns the product into a select, which hides the gradient's NaN."""
    return jnp.log(chance(logits, labels, mask) * (~labels[..., 0] | (mask.sum(-1) >= 2)))


SLIPS = {
    "a factor": (lambda *bag: 1.001 * right(*bag), claims.VALUE, 2),
    "from three on": (lambda z, y, m: right(z, y, m) + 1e-3 * (m.sum() > 2), claims.VALUE, 3),
    "a stand-in for log 0": (lambda *bag: jnp.maximum(right(*bag), -1e5), claims.IMPOSSIBLE, 1),
    "NaN gradient if impossible": (unguarded, claims.IMPOSSIBLE, 1),
    "the same, but only without jit": (times_a_flag, claims.JIT, 1),
    "a stopped gradient": (
        lambda z, y, m: right(z.at[..., 0].set(jax.lax.stop_gradient(z[..., 0])), y, m),
        claims.THEOREM_1,
        2,
    ),
    "no mask": (lambda z, y, m: right(z, y, m | True), claims.PADDING, 1),
    "NaN times 0": (lambda z, y, m: right(z * m[..., None], y, m) + 0 * z.sum(), claims.PADDING, 1),
    "NaN gradient in padding": (
        lambda z, y, m: right(jnp.log(jnp.exp(z)), y, m),
        claims.PADDING,
        1,
    ),
    "padding only at the end": (
        lambda z, y, m: right(z, y, jnp.arange(len(m)) < m.sum()),
        claims.PADDING,
        1,
    ),
    "wrong under jit": (only_traced, claims.JIT, 1),
    "wrong without jit": (only_direct, claims.JIT, 1),
    "wrong without grad": (wrong_rule, claims.GRAD, 1),
    "wrong under vmap": (wrong_under_vmap, claims.VMAP, 1),
    "bags mix": (lambda z, y, m: right(z, y, m) + (m.sum() - m.sum(-1)), claims.BATCH, 1),
}


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_named_with_its_smallest_bag(name):
    bag_model, claim, size = SLIPS[name]
    first, second, *_ = failure(bag_model).splitlines()
    assert first == claim.failure and second.startswith(f"The smallest failing bag has {size} ")


def test_a_slip_in_both_the_model_and_its_definition_is_caught_by_the_sum():
    pair = lambda *bag: right(*bag) - 0.5, lambda *bag: two_or_more(*bag) - 0.5
    message = failure(*pair)
    assert message.startswith(claims.NORMALISED.failure) and "= 0.60653065971" in message
    check_bag_model(*pair, **SMALL, normalised=False)


def test_a_model_of_sequences_is_no_bag_model():
    def first_decides(logits, labels, hidden):
        log_p = jax.nn.log_softmax(logits)[jnp.arange(len(hidden)), hidden].sum()
        return jnp.where(hidden[0] == labels[0], log_p, -jnp.inf)

    def bag_model(logits, labels, mask):
        return jax.nn.log_softmax(logits[mask.argmax()])[labels[0].astype(int)]

    assert failure(bag_model, first_decides).startswith(claims.ORDER.failure)


def test_the_bag_in_the_message_gives_its_two_numbers(float64):
    def clipped(logits, labels, mask):
        return right(logits.clip(-0.5, 0.5), labels, mask)

    fields = re.findall(r"^  (\w+) += (.*(?:\n {5,}.*)*)", failure(clipped), re.M)
    shown = {name: np.array(ast.literal_eval(text)) for name, text in fields}
    bag = shown["logits"], shown["labels"], np.ones(2, bool)
    np.testing.assert_allclose(shown["bag_model"], clipped(*bag), 1e-14)
    np.testing.assert_allclose(shown["enumeration"], right(*bag), 1e-12)
    assert shown["error"] == abs(shown["bag_model"] - shown["enumeration"])


@pytest.mark.slow
def test_rounding_is_told_from_a_slip():
    def in_float32(logits, labels, mask):
        return right(logits.astype(jnp.float32), labels, mask)

    assert "float32" in failure(in_float32)
    check_bag_model(in_float32, two_or_more, **SMALL, tolerance=1e-4)


def test_a_model_that_needs_concrete_values_is_told_so():
    def indexed(logits, labels, mask):
        return right(logits[mask], labels, mask[mask])

    assert failure(indexed).startswith("bag_model does not run under jit")
    assert "shape (1,)" in failure(lambda *bag: right(*bag)[None])
    with pytest.raises(TypeError, match="argument"):
        check_bag_model(lambda logits, labels: 0.0, two_or_more, **SMALL)


def test_a_faulty_definition_is_blamed():
    assert failure(right, lambda *bag: 0 * two_or_more(*bag)).startswith("log_joint is nan")
    with pytest.raises(ValueError, match="add up the terms"):
        check_bag_model(right, lambda logits, *_: logits[:, 0], **SMALL)
    with pytest.raises(TypeError, match="not in NumPy"):
        check_bag_model(right, lambda logits, *_: np.asarray(logits).sum(), **SMALL)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sizes": 3}, "sizes must list"),
        ({"sizes": []}, "sizes must list"),
        ({"sizes": [0, 1]}, "Each of sizes"),
        ({"classes": 0}, "classes must"),
        ({"columns": 2.5}, "columns must"),
        ({"draws": 0}, "draws must"),
        ({"sizes": [40]}, "too many to list"),
        ({"tolerance": np.nan}, "tolerance must"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        check_bag_model(right, two_or_more, **options)


def test_it_cannot_be_switched_off_by_chex():
    chex.disable_asserts()
    try:
        with pytest.raises(RuntimeError, match="enable_asserts"):
            check_bag_model(right, two_or_more, **SMALL)
    finally:
        chex.enable_asserts()


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_the_configuration_is_left_as_it_was(x64):
    def settings():
        return dict(jax.config.values), jnp.zeros(()).dtype

    with jax.enable_x64(x64), jax.debug_nans(True), jax.numpy_rank_promotion("raise"):
        before = settings()
        check_bag_model(right, two_or_more, **SMALL)
        failure(unguarded)
        assert settings() == before
