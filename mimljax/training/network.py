"""A user's scorer, with what it carries beside the parameters that are trained."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
from jax import Array

from mimljax.likelihood.models import STATIC
from mimljax.pytrees import Skeleton, describe, is_array

Params = Any
Apply = Callable[..., Any]
"""`logits = apply(params, x)`, or the form with state that `fit` describes."""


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
            before, after = describe(self.state), describe(state)
            if self.training and jax.tree.flatten(before) != jax.tree.flatten(after):
                raise ValueError(
                    f"apply was given the state {before} and returned {after}. Return the same "
                    "structure, shapes and types."
                )
        if not is_array(logits):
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
