"""Flax and Equinox networks with dropout and batch normalisation, in the form that `fit` takes."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp


class FlaxNet(nn.Module):
    dropout: float

    @nn.compact
    def __call__(self, x, mask, training):
        x = nn.Dense(8, use_bias=False)(x)
        x = nn.BatchNorm(use_running_average=not training, momentum=0.8)(x, mask=mask[:, None])
        return nn.Dense(4)(nn.Dropout(self.dropout, deterministic=not training)(nn.tanh(x)))


def flax_network(dropout):
    """`apply`, the parameters and the state."""
    net = FlaxNet(dropout)

    def apply(params, state, x, *, key, mask, training):
        variables = {"params": params} | state
        return net.apply(variables, x, mask, training, rngs=key, mutable=["batch_stats"])

    init = jax.jit(net.init, static_argnums=3)
    variables = init(jax.random.key(0), jnp.ones((2, 3)), jnp.ones(2, bool), False)
    return apply, variables["params"], {"batch_stats": variables["batch_stats"]}


class EquinoxNet(eqx.Module):
    first: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    last: eqx.nn.MLP

    def __init__(self, dropout):
        self.first = eqx.nn.Linear(3, 8, use_bias=False, key=jax.random.key(0))
        self.norm = eqx.nn.BatchNorm(8, "rows", momentum=0.8, mode="ema")
        self.dropout = eqx.nn.Dropout(dropout)
        self.last = eqx.nn.MLP(8, 4, 8, 0, key=jax.random.key(1))

    def __call__(self, x, state, key):
        x, state = self.norm(self.first(x), state)
        return self.last(self.dropout(jnp.tanh(x), key=key)), state


def equinox_network(dropout):
    def apply(model, state, x, *, key, mask, training):
        model = eqx.nn.inference_mode(model, not training)
        each_row = jax.vmap(model, (0, None, 0), (0, None), axis_name="rows")
        return each_row(x, state, jax.random.split(key, len(x)))

    return apply, *eqx.nn.make_with_state(EquinoxNet)(dropout)
