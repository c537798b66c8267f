"""The scorers that a `Model` can hold: each turns raw instances into logits."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.bags.layout import next_power_of_two
from mimljax.compiling import host_jit, in_one_shape
from mimljax.model.scaling import Scaling
from mimljax.pytrees import Skeleton, is_array, partition
from mimljax.scorers import gated, mlp, rbf, trees

_PROBE_ROWS = 16


class Scorer(Protocol):
    def logits(self, instances: np.ndarray, /) -> np.ndarray:
        """`[rows, outputs]`, for rows that are in memory."""


@functools.partial(host_jit, static_argnums=0)
def _layer_logits(
    is_gated: bool, basis: rbf.Basis | None, layers: mlp.Params, rows: Array
) -> Array:
    apply = gated.apply if is_gated else mlp.apply
    return apply(layers, rows if basis is None else rbf.features(basis, rows))


class Layers(NamedTuple):
    """Scaling, then kernel features if there is a basis, then one or more layers."""

    scaling: Scaling
    basis: rbf.Basis | None
    layers: mlp.Params
    is_gated: bool = False
    """Whether the layers give attention scores too, as in `scorers.gated`."""

    def logits(self, instances: np.ndarray) -> np.ndarray:
        function = functools.partial(_layer_logits, self.is_gated, self.basis, self.layers)
        return in_one_shape(function, self.scaling.apply(instances))


_apply_trees = host_jit(trees.apply)


def forest_logits(params: trees.Params, rows: np.ndarray) -> np.ndarray:
    """Padding with empty trees lets forests of any length share a compiled shape."""
    spare = next_power_of_two(len(params.trees.leaves)) - len(params.trees.leaves)
    padded = jax.tree.map(lambda part: np.pad(part, ((0, spare), (0, 0), (0, 0))), params.trees)
    return in_one_shape(functools.partial(_apply_trees, params._replace(trees=padded)), rows)


class Forest(NamedTuple):
    """Scaling, then boosted trees."""

    scaling: Scaling
    params: trees.Params

    def logits(self, instances: np.ndarray) -> np.ndarray:
        return forest_logits(self.params, self.scaling.apply(instances))


class Net(Protocol):
    """A user's own scorer, as `mimljax.scorers.linear` is one."""

    def init(self, key: Array, n_features: int, n_outputs: int, /) -> Any: ...

    def apply(self, params: Any, x: Array, /) -> Array: ...


def check_net(net: Any) -> None:
    if isinstance(net, type):
        raise ValueError(f"scorer is the class {net.__name__}. Give an instance: {net.__name__}().")
    if not all(callable(getattr(net, name, None)) for name in ("init", "apply")):
        raise ValueError(
            f"scorer is a {type(net).__name__}. A scorer of your own needs the functions "
            "init(key, n_features, n_outputs) and apply(params, x)."
        )


def _at_least_float32(leaf: Any) -> Array:
    """L-BFGS estimates curvature from small differences, which 16 bits would round away."""
    array = jnp.asarray(leaf)
    return array.astype(jnp.float32) if array.dtype.itemsize < 4 else array


def initial_params(net: Net, seed: int, n_features: int, n_outputs: int) -> Any:
    """The net's parameters, once it has shown that they give logits of the right shape."""
    try:
        params = net.init(jax.random.key(seed), n_features, n_outputs)
    except (AttributeError, TypeError) as error:
        raise ValueError(
            f"scorer.init(key, {n_features}, {n_outputs}) failed: {error}. It is given the numbers "
            "of features and of outputs. Wrap a Flax or Equinox model in a class whose init takes "
            "those."
        ) from error
    trained, frozen, skeleton = partition(params)
    if not jax.tree.leaves(trained):
        raise ValueError("scorer.init gave no floating-point array to train.")
    params = skeleton.fill(jax.tree.map(_at_least_float32, trained), frozen)
    rows = jax.ShapeDtypeStruct((2, n_features), np.float32)
    try:
        logits = jax.eval_shape(functools.partial(net.apply, params), rows)
    except Exception as error:  # Each library of networks has errors of its own.
        raise ValueError(
            f"scorer.apply failed on 2 instances of {n_features} features: {error}\nIt is given "
            "many rows at once, so a net for one row needs jax.vmap. It must be pure: for dropout "
            "or batch statistics, use mimljax.fit."
        ) from error
    if getattr(logits, "shape", None) != (2, n_outputs):
        raise ValueError(
            f"scorer.apply gave {jax.tree.map(jnp.shape, logits)} for 2 instances, where "
            f"{(2, n_outputs)} is needed. Return one array, with n_outputs logits in a row."
        )
    return params


@dataclasses.dataclass(frozen=True)
class WithBias:
    """A net's `apply`, plus a bias of ours, so that it can start at the bag model's first logits.

    Two are equal if their `apply` is, and then they share compiled programs.
    """

    apply: Any

    def __call__(self, params: tuple[Any, Array], x: Array) -> Array:
        net_params, bias = params
        return self.apply(net_params, x).astype(bias.dtype) + bias[None]


@functools.partial(host_jit, static_argnums=0)
def _own_logits(apply: WithBias, parts: tuple[Any, Any, Skeleton], rows: Array) -> Array:
    trained, frozen, skeleton = parts
    return apply(skeleton.fill(trained, frozen), rows)


class OwnScorer(NamedTuple):
    """Scaling, then a user's net, then a bias."""

    scaling: Scaling
    net: Net
    params: Any
    bias: np.ndarray

    def arrays(self) -> dict[str, Any]:
        """The net's arrays, by their paths in its parameters."""
        leaves = jax.tree.leaves_with_path(self.params)
        return {jax.tree_util.keystr(path): leaf for path, leaf in leaves if is_array(leaf)}

    def of_scaled(self, rows: np.ndarray) -> np.ndarray:
        parts = partition((self.params, self.bias))
        return in_one_shape(functools.partial(_own_logits, WithBias(self.net.apply), parts), rows)

    def probe(self) -> np.ndarray:
        """A few made-up rows of scaled features."""
        shape = _PROBE_ROWS, len(self.scaling.centre)
        return np.random.default_rng(0).normal(size=shape).astype(np.float32)

    def check_rows_apart(self) -> None:
        """Otherwise a bag's answers would depend on which other bags are predicted with it."""
        probe = self.probe()
        together, last = self.of_scaled(probe), self.of_scaled(probe[-2:])
        if np.abs(together[-2:] - last).max() > 1e-3 * together.std(0).max() + 1e-6:
            raise ValueError(
                "scorer.apply gives an instance other logits beside other instances. Treat each "
                "row on its own: the features are already scaled. For batch statistics, use "
                "mimljax.fit."
            )

    def logits(self, instances: np.ndarray) -> np.ndarray:
        return self.of_scaled(self.scaling.apply(instances))
