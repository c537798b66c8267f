"""A user's scorer, split into what is trained and what is only carried along."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mimljax.likelihood.models import STATIC

Params = Any
Apply = Callable[..., Any]
"""`logits = apply(params, x)`, or the form with state that `fit` describes."""


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray | np.generic)


def _is_float_array(leaf: Any) -> bool:
    return _is_array(leaf) and bool(jnp.issubdtype(leaf.dtype, jnp.floating))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Skeleton:
    """A model's structure, with the leaves that are not arrays, such as functions and flags."""

    structure: Any
    leaves: tuple[Any, ...] = dataclasses.field(hash=False)

    def fill(self, *parts: Params) -> Params:
        """The whole model, from trees that have None for the leaves that they lack."""
        columns = zip(self.leaves, *map(self.structure.flatten_up_to, parts), strict=True)
        return self.structure.unflatten(
            next((leaf for leaf in column if leaf is not None), None) for column in columns
        )


def partition(params: Params) -> tuple[Params, Params, Skeleton]:
    """A model's floating-point arrays, its other arrays, and the rest.

    A model that holds functions or flags, as Equinox's do, holds its Python floats as settings.
    """
    leaves, structure = jax.tree.flatten(params)
    all_train = all(_is_float_array(leaf) or isinstance(leaf, float) for leaf in leaves)
    trained = [leaf if all_train or _is_float_array(leaf) else None for leaf in leaves]
    frozen = [leaf if _is_array(leaf) and not _is_float_array(leaf) else None for leaf in leaves]
    rest = tuple(None if all_train or _is_array(leaf) else leaf for leaf in leaves)
    return structure.unflatten(trained), structure.unflatten(frozen), Skeleton(structure, rest)


def _describe(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}", tree)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Network:
    """All of a scorer but the parameters that are trained."""

    apply: Apply = dataclasses.field(metadata=STATIC)
    skeleton: Skeleton | None = None
    frozen: Params = None
    state: Any = None
    """None for a scorer that takes no state, key or mask."""
    key: Array | None = None
    training: bool = dataclasses.field(default=True, metadata=STATIC)

    def at(self, state: Any, step: Array | int) -> Self:
        """With this state, and a key that no other step gets."""
        if state is None or self.key is None:
            return self
        return dataclasses.replace(self, state=state, key=jax.random.fold_in(self.key, step))

    def whole(self, params: Params) -> Params:
        return params if self.skeleton is None else self.skeleton.fill(params, self.frozen)

    def __call__(self, params: Params, x: Any, mask: Any) -> tuple[Array, Any]:
        """The logits, and the new state."""
        if self.state is None:
            logits, state = self.apply(self.whole(params), x), None
        else:
            options = {"key": self.key, "mask": mask, "training": self.training}
            given = jax.tree.map(lambda leaf: leaf, self.state)  # Equinox uses its state up.
            result = self.apply(self.whole(params), given, x, **options)
            if not isinstance(result, tuple) or len(result) != 2:
                raise ValueError("With state, apply must return a pair: (logits, state).")
            logits, state = result
            before, after = _describe(self.state), _describe(state)
            if self.training and jax.tree.flatten(before) != jax.tree.flatten(after):
                raise ValueError(
                    f"apply was given the state {before} and returned {after}. Return the same "
                    "structure, shapes and types."
                )
        if not _is_array(logits):
            raise ValueError(
                f"apply returned a {type(logits).__name__} in place of an array of logits. If the "
                "network has state, pass it as state=, and see the docstring of fit."
            )
        if logits.shape[:1] != x.shape[:1]:
            raise ValueError(
                f"apply returned logits of shape {logits.shape} for {len(x)} instances. The scorer "
                "must give one row of logits for each row of x."
            )
        return logits, state
