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


def hiding_settings(plain: Any) -> Any:
    """A named tuple's subclass whose first field may hold functions and flags, unseen by `jit`."""

    def flatten(state: Any) -> tuple[Any, Skeleton]:
        # JAX also builds trees of placeholders, which would not be told from settings again.
        *arrays, skeleton = vars(state).get("parts") or partition(state[0])
        return (*arrays, *state[1:]), skeleton

    def unflatten(skeleton: Skeleton, children: Any) -> Any:
        state = hiding(skeleton.fill(*children[:2]), *children[2:])
        state.parts = *children[:2], skeleton
        return state

    hiding = type(f"_{plain.__name__}", (plain,), {"__module__": plain.__module__})
    jax.tree_util.register_pytree_node(hiding, flatten, unflatten)
    return hiding


def describe(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", tree)


def _is_key(leaf: Any) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key))


def _numbers(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def as_bytes(leaf: Any) -> np.ndarray:
    """The .npy format knows neither random keys nor bfloat16."""
    return _numbers(leaf).ravel().view(np.uint8)


def _from_bytes(raw: np.ndarray, like: Any) -> Any:
    numbers = raw.view(_numbers(like).dtype).reshape(_numbers(like).shape)
    if _is_key(like):
        return jax.random.wrap_key_data(jnp.asarray(numbers), impl=jax.random.key_impl(like))
    return numbers


def encode(tree: Any) -> list[np.ndarray] | None:
    return None if tree is None else [as_bytes(leaf) for leaf in jax.tree.leaves(tree)]


def decode(raw: list[np.ndarray] | None, like: Any) -> Any:
    leaves, structure = jax.tree.flatten(like)
    return None if raw is None else jax.tree.unflatten(structure, map(_from_bytes, raw, leaves))
