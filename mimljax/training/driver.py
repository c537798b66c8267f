"""`fit`: the host side of training, which checks the bags and reports progress."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from mimljax.bags import Bags
from mimljax.likelihood.bag_models import as_bag_model
from mimljax.training import loop
from mimljax.training.em import GeneralisedEM
from mimljax.training.first_order import FullBatch, Minibatches, Shuffled
from mimljax.training.lbfgs import LBFGS
from mimljax.training.objective import (
    Apply,
    Objective,
    Params,
    Preconditioned,
    on_trainable,
    split_trainable,
)
from mimljax.training.screening import training_weights

SOLVERS: dict[str, loop.Solver] = {"lbfgs": LBFGS(), "em": GeneralisedEM()}


class FitResult(NamedTuple):
    params: Params
    history: np.ndarray
    """The loss at each step: the mean negative log-likelihood of a bag, plus the penalty."""
    converged: bool


def check_loss(loss: float, step: int) -> None:
    if not np.isfinite(loss):
        cure = (
            "Check that the scorer's logits are finite and that the bag model allows every bag."
            if step == 1
            else "Lower the learning rate, or standardise the features."
        )
        raise FloatingPointError(f"The loss is {loss} at step {step}. {cure}")


def solve(
    solver: loop.Solver,
    objective: Objective | Preconditioned,
    data: Any,
    params: Params,
    max_steps: int,
    tolerance: float,
    progress: Callable[[int, float], None] | None = None,
) -> FitResult:
    """Call the compiled loop until it ends. Between calls, Ctrl-C and progress get their turn."""
    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps}.")
    state = loop.start(solver, params)
    history: list[float] = []
    converged = False
    while len(history) < max_steps and not converged:
        state, losses = loop.run(solver, objective, data, state, int(max_steps), float(tolerance))
        status = jax.device_get(state._replace(params=None, memory=None))
        history += np.asarray(losses)[: status.steps - len(history)].tolist()
        check_loss(float(status.loss), len(history))
        converged = bool(status.converged)
        if progress is not None:
            progress(len(history), history[-1])
    return FitResult(state.params, np.array(history), converged)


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
    return FullBatch(optimizer) if batch_size is None else Minibatches(optimizer, batch_size)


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
        batch_size: Bags in a minibatch. By default every step sees them all.
        penalty: Adds `penalty / 2` times the squares of all parameters but vectors and scalars.
        weights: A weight for each bag. A weight of 0 holds a bag out without compiling again.
        max_steps: The most steps; with minibatches, the most passes over the bags.
        tolerance: Converged means that five steps in a row each changed the loss by less than
            `tolerance * max(1, |loss|)`.
        unusable: For empty and impossible bags, `"warn"` leaves them out and `"error"` raises.
        progress: Called now and then with the steps so far and the loss.
    """
    if not isinstance(bags, Bags):
        raise TypeError(f"bags is a {type(bags).__name__}. Use Bags.from_list(instances, labels).")
    if not penalty >= 0:
        raise ValueError(f"penalty must be at least 0, not {penalty}.")
    chosen = _choose_solver(solver, optimizer, batch_size)
    model = as_bag_model(bag_model)
    bags.check_finite()
    kept = training_weights(bags, model, weights, unusable)
    data: Any = jax.device_put(bags.packed(weights=kept, bound_labels=model.bounds_labels))
    if batch_size is not None:
        data = Shuffled(data, jax.random.key(0) if key is None else key)
    arrays, rebuild = split_trainable(params)
    if not jax.tree.leaves(arrays):
        raise ValueError("params holds no floating-point array to train.")
    objective = on_trainable(Objective(apply, model, float(penalty)), rebuild)
    result = solve(chosen, objective, data, arrays, max_steps, tolerance, progress)
    return result if rebuild is None else result._replace(params=rebuild(result.params))
