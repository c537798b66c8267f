"""Users' pytrees, whatever library made them: split for `jit`, and turned into bytes and back."""

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray | np.generic)


def _is_float_array(leaf: Any) -> bool:
    return is_array(leaf) and bool(jnp.issubdtype(leaf.dtype, jnp.floating))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Skeleton:
    """A model's structure, with the leaves that are not arrays, such as functions and flags."""

    structure: Any
    leaves: tuple[Any, ...] = dataclasses.field(hash=False)

    def fill(self, *parts: Any) -> Any:
        """The whole model, from trees that have None for the leaves that they lack."""
        columns = zip(self.leaves, *map(self.structure.flatten_up_to, parts), strict=True)
        return self.structure.unflatten(
            next((leaf for leaf in column if leaf is not None), None) for column in columns
        )


def partition(params: Any) -> tuple[Any, Any, Skeleton]:
    """A model's floating-point arrays, its other arrays, and the rest.

    A model that holds functions or flags, as Equinox's do, holds its Python floats as settings.
    """
    leaves, structure = jax.tree.leaves(params), cast(Any, jax.tree.structure(params))
    all_train = all(_is_float_array(leaf) or isinstance(leaf, float) for leaf in leaves)
    trained = [leaf if all_train or _is_float_array(leaf) else None for leaf in leaves]
    frozen = [leaf if is_array(leaf) and not _is_float_array(leaf) else None for leaf in leaves]
    rest = tuple(None if all_train or is_array(leaf) else leaf for leaf in leaves)
    return structure.unflatten(trained), structure.unflatten(frozen), Skeleton(structure, rest)


def describe(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", tree)


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key))


def as_numbers(leaf: Any) -> np.ndarray:
    """A random key becomes the integers behind it."""
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def as_bytes(leaf: Any) -> np.ndarray:
    """The .npy format knows neither random keys nor bfloat16."""
    return as_numbers(leaf).ravel().view(np.uint8)


def from_numbers(numbers: np.ndarray, like: Any) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(numbers), impl=jax.random.key_impl(like))
    return numbers


def _from_bytes(raw: np.ndarray, like: Any) -> Any:
    return from_numbers(raw.view(as_numbers(like).dtype).reshape(as_numbers(like).shape), like)


def encode(tree: Any) -> list[np.ndarray] | None:
    return None if tree is None else [as_bytes(leaf) for leaf in jax.tree.leaves(tree)]


def decode(raw: list[np.ndarray] | None, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    return None if raw is None else jax.tree.unflatten(structure, map(_from_bytes, raw, leaves))
