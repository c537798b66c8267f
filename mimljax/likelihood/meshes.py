"""Arrays that are sharded over a mesh's explicit axes, as `jax.make_mesh` gives by default."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.sharding import NamedSharding, PartitionSpec

Result = TypeVar("Result")


def call(function: Callable[..., Result], kept: int, *arrays: Any) -> Result:
    """`function(*arrays)`, with the sharding of each step inside left to the compiler.

    Under explicit axes, every gather and reshape would have to state its own. The first `kept`
    axes of the result are sharded as those of the first array are.
    """
    shardings = [jax.typeof(array).sharding for array in jax.tree.leaves(arrays)]
    mesh = next((sharding.mesh for sharding in shardings if sharding.mesh.explicit_axes), None)
    if mesh is None:
        return function(*arrays)
    result = NamedSharding(mesh, PartitionSpec(*shardings[0].spec[:kept]))
    automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=result)
    return automatic(*arrays)
