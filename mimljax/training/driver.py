"""`fit`: the host side of training, which checks the bags and reports progress."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from mimljax.bags import Bags
from mimljax.likelihood.bag_models import as_bag_model
from mimljax.storage import StrPath
from mimljax.training import inference, loop, passes
from mimljax.training.checkpoints import Checkpoints
from mimljax.training.devices import Spread
from mimljax.training.em import GeneralisedEM
from mimljax.training.first_order import FirstOrder
from mimljax.training.lbfgs import LBFGS
from mimljax.training.minibatches import Minibatches
from mimljax.training.objective import Apply, Objective, Params, on_trainable, split_trainable
from mimljax.training.screening import training_weights

SOLVERS: dict[str, loop.Solver] = {"lbfgs": LBFGS(), "em": GeneralisedEM()}


class FitResult(NamedTuple):
    params: Params
    history: np.ndarray
    """The loss at each step: the mean negative log-likelihood of a bag, plus the penalty."""
    converged: bool


def _choose_solver(
    name: str, optimizer: optax.GradientTransformation | None, batch_size: int | None
) -> loop.Solver:
    if name not in SOLVERS:
        raise ValueError(f"solver must be one of {list(SOLVERS)}, not {name!r}.")
    if optimizer is None:
        if batch_size is not None:
            raise ValueError("Minibatches need an optimizer, such as optimizer=optax.adam(1e-2).")
        return SOLVERS[name]
    if name == "em":
        raise ValueError('solver="em" takes its own steps. Leave out the optimizer.')
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    return FirstOrder(optimizer)


def fit(
    apply: Apply,
    params: Params,
    bags: Bags,
    *,
    optimizer: optax.GradientTransformation | None = None,
    bag_model: Callable[..., Array] | None = None,
    key: Array | None = None,
    solver: str = "lbfgs",
    batch_size: int | None = None,
    penalty: float = 0.0,
    weights: Any = None,
    max_steps: int = 500,
    tolerance: float = 1e-5,
    approximate_above: int | None = None,
    mesh: Mesh | None = None,
    checkpoint: StrPath | None = None,
    checkpoint_every: float = 60.0,
    unusable: str = "warn",
    progress: Callable[[int, float], None] | None = None,
) -> FitResult:
    """Train a scorer by maximising the likelihood of the bags' labels.

    Args:
        apply: `apply(params, x)` maps `[rows, features...]` to `[rows, outputs]` logits.
        params: Where to start. Leaves that are not floating point are left as they are.
        bags: Labelled bags.
        optimizer: Any optax transformation, in place of `solver`.
        bag_model: `(logits, labels, mask)` to each bag's log-likelihood; by default
            `log_likelihood`. If it takes `max_labels`, it is given each batch's bound.
        key: Shuffles the minibatches; by default `jax.random.key(0)`.
        solver: `"lbfgs"`, or `"em"` for the generalised EM of Pham et al.
        batch_size: Bags in a minibatch. By default every step sees them all. Minibatches
            are read as they are needed, so the bags may be memory-mapped.
        penalty: Adds `penalty / 2` times the squares of all parameters but vectors and scalars.
        weights: A weight for each bag. A weight of 0 holds a bag out without compiling again.
        max_steps: The most steps; with minibatches, the most passes over the bags.
        tolerance: Converged means that five steps in a row each changed the loss by less than
            `tolerance * max(1, |loss|)`.
        approximate_above: Use belief propagation for just the bags with more labels than this.
            A warning says how many those are.
        mesh: Spread the bags over these devices. With several processes, each passes its own
            bags and otherwise the same arguments, and all get the same result.
        checkpoint: A file to keep the run's state in. The same call resumes from it.
        checkpoint_every: The seconds between checkpoints.
        unusable: For empty and impossible bags, `"warn"` leaves them out and `"error"` raises.
        progress: Called now and then with the steps so far and the loss.
    """
    if not isinstance(bags, Bags):
        raise TypeError(f"bags is a {type(bags).__name__}. Use Bags.from_list(instances, labels).")
    if not penalty >= 0:
        raise ValueError(f"penalty must be at least 0, not {penalty}.")
    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps}.")
    chosen = _choose_solver(solver, optimizer, batch_size)
    model = as_bag_model(bag_model, approximate_above)
    arrays, rebuild = split_trainable(params)
    if not jax.tree.leaves(arrays):
        raise ValueError("params holds no floating-point array to train.")
    bags.check_finite()
    spread = Spread(mesh, bags, model, training_weights(bags, model, weights, unusable))
    objective = on_trainable(Objective(apply, model, float(penalty), spread.axis), rebuild)
    key = jax.random.key(0) if key is None else key

    advance: passes.Advance
    if isinstance(chosen, FirstOrder) and batch_size is not None:
        advance = Minibatches(chosen, objective, spread, batch_size, key, tolerance)
    else:
        run = spread.bind(loop.run, chosen)
        advance = passes.full_batch(run, objective, spread.packed(), max_steps, tolerance)

    snapshot, saved = passes.Snapshot.at(loop.start(chosen, arrays)), None
    if checkpoint is not None:
        settings = snapshot.state, objective, key, repr((solver, batch_size, approximate_above))
        saved = Checkpoints(checkpoint, checkpoint_every, spread, settings)
        snapshot = saved.resume(snapshot)

    def watch(snapshot: passes.Snapshot) -> None:
        if saved is not None:
            saved.write_if_due(snapshot)
        if progress is not None and not snapshot.runs_done:
            progress(len(snapshot.history), float(snapshot.history[-1]))

    snapshot = snapshot._replace(state=spread.replicate(snapshot.state))
    snapshot = passes.drive(advance, snapshot, max_steps, watch)
    if saved is not None:
        saved.write(snapshot)
    trained = jax.device_put(jax.device_get(snapshot.state.params))
    scorer = functools.partial(objective.apply, trained)
    inference.warn_if_unconverged(model, bags, lambda rows: np.asarray(scorer(rows)))
    converged = bool(snapshot.state.status().converged)
    return FitResult(trained if rebuild is None else rebuild(trained), snapshot.history, converged)
