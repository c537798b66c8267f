"""Trains on a mesh and prints the results. JAX fixes its devices at start-up, hence a script."""

import dataclasses
import functools
import json
import sys

import jax
import numpy as np
import optax

import mimljax
from mimljax.bags.disk import DiskArray
from mimljax.scorers import linear
from tests.networks import flax_network
from tests.planted import CONTEXTS, birds, imperfect_birds

SOLVERS = {
    "lbfgs": {"max_steps": 8},
    "minibatches": {"optimizer": optax.sgd(0.1), "batch_size": 10, "max_steps": 2},
    "em": {"solver": "em", "max_steps": 3},
    "state": {"optimizer": optax.sgd(0.1), "max_steps": 3},
    "state in minibatches": {"optimizer": optax.sgd(0.1), "batch_size": 10, "max_steps": 2},
    "from disk": {"max_steps": 4},
    "contexts": {"max_steps": 3},
    "imperfect": {"optimizer": optax.sgd(0.1), "batch_size": 10, "max_steps": 2},
}


def train(solver, part=slice(None), **options):
    bags, weights = birds(47), 1 + np.arange(47) % 3
    start = linear.init(jax.random.key(0), 3, 4)
    options |= SOLVERS[solver] | {"penalty": 0.1, "weights": weights[part]}
    apply = linear.apply
    if "state" in solver:
        apply, start, state = flax_network(0.0)
        options |= {"state": state, "validation": birds(47, seed=1)[part]}
    if solver in ("contexts", "imperfect"):
        options["bag_model"] = functools.partial(mimljax.log_likelihood, contexts=CONTEXTS)
    if solver == "imperfect":  # Of two processes, only the first has any such labels.
        bags = imperfect_birds(47)
        options["bag_model"] = functools.partial(options["bag_model"], miss_rate=0.1)
    if solver == "from disk" and "mesh" in options and not part.start:  # Only the first process.
        rows = bags.instances
        on_disk = DiskArray([rows.__getitem__], np.array([0, len(rows)]), rows[:0])
        bags = dataclasses.replace(bags, instances=on_disk)
    result = mimljax.fit(apply, start, bags[part], **options)
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)]).tolist()


def main(devices, port=None, process=None, checkpoints=None):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    if port is not None:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(process),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    if port is None:
        results = {solver: train(solver, mesh=mesh) for solver in SOLVERS}
    else:
        part = slice(0, 30) if process == "0" else slice(30, None)
        results = {
            solver: train(solver, part, mesh=mesh, checkpoint=f"{checkpoints}/{solver}")
            for solver in ("lbfgs", "minibatches", "state", "imperfect", "from disk")
        }
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
