"""`fit`: training for a scorer that is a plain function."""

import dataclasses
import numbers
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from mimljax.bags import Bags
from mimljax.bags.rows import as_rows
from mimljax.bags.screening import check_trainable, like_training, usable_weights
from mimljax.likelihood.models import as_likelihood
from mimljax.likelihood.models.label_set import warn_if_unconverged
from mimljax.pytrees import as_bytes, partition
from mimljax.storage import StrPath
from mimljax.training.checkpoints import Checkpoint
from mimljax.training.loop import Snapshot
from mimljax.training.network import Apply, Network, Params
from mimljax.training.objective import Objective
from mimljax.training.sharding import ShardedBags
from mimljax.training.solvers import SOLVERS, base
from mimljax.training.solvers.first_order import FirstOrder
from mimljax.training.train import Batching, Data, train


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False)
class FitResult:
    """What `fit` returns. It unpacks as `params, history, converged`.

    Args:
        params: The trained parameters; with `validation`, those of its lowest loss.
        history: `[steps]`, the loss at each step: the mean negative log-likelihood of a bag, plus
            the penalty.
        converged: Whether the tolerance was met. Running out of patience does not count.
        state: The network's state that goes with `params`, or None.
        validation_history: `[steps]`: after each step, the mean negative log-likelihood of a
            validation bag; or None.

    Examples:
        >>> import jax
        >>> import numpy as np
        >>> import mimljax
        >>> from mimljax.scorers import linear
        >>> instances = [np.array([[-1.0], [1.0]]), np.array([[-1.0], [-1.0]])]
        >>> bags = mimljax.Bags.from_list(instances, [{"wren"}, set()])
        >>> start = linear.init(jax.random.key(0), 1, 2)
        >>> params, history, converged = mimljax.fit(linear.apply, start, bags, penalty=0.01)
        >>> print(params.weights.shape, history[-1] < history[0], converged)
        (1, 2) True True
    """

    params: Params
    history: np.ndarray
    converged: bool
    state: Any = None
    validation_history: np.ndarray | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.params, self.history, self.converged))

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        """Take the result apart, for JAX's pytree functions.

        Returns:
            All five attributes, and None for the static data.
        """
        return (*self, self.state, self.validation_history), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Any, ...]) -> Self:
        """Put a result together again, for JAX's pytree functions.

        Args:
            _: The static data, which is None.
            children: The five attributes, in their order.

        Returns:
            The `FitResult` that holds them.
        """
        return cls(*children)


def _choose_solver(
    name: str, optimizer: optax.GradientTransformation | None, batch_size: int | None, state: Any
) -> base.Solver:
    if name not in SOLVERS:
        raise ValueError(f"solver must be one of {list(SOLVERS)}, not {name!r}.")
    if optimizer is None:
        if batch_size is not None:
            raise ValueError("Minibatches need an optimizer, such as optimizer=optax.adam(1e-2).")
        if state is not None:
            raise ValueError(
                "A network with state needs an optimizer, such as optimizer=optax.adam(1e-2): "
                "a line search cannot follow a loss that changes with every key."
            )
        return SOLVERS[name]
    if name == "em":
        raise ValueError('solver="em" takes its own steps. Leave out the optimizer.')
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
    return FirstOrder(optimizer)


def _checksum(checksum: int, data: Data, settings: Any = None) -> int:
    """Checkpoints hold this, so it must stay the same for the same call."""
    for _, rows in data.rows.chunks():
        checksum = zlib.crc32(np.ascontiguousarray(rows).data, checksum)
    source = data.bags.source
    weights = data.bags.all_weights(data.weights[0].astype(np.float32))
    parts = source.offsets, source.labels, source.unknown, source.known, weights, settings
    for leaf in jax.tree.leaves(parts):
        raw = leaf.encode() if isinstance(leaf, str) else as_bytes(leaf).data
        checksum = zlib.crc32(raw, checksum)
    return checksum


def _checksums(start: base.State, settings: Any, data: Data, validation: Data | None) -> list[int]:
    """One for each process."""
    # The 0 stands where the state of format version 1 had a counter.
    checksum = _checksum(0, data, (start, np.int32(0), settings))
    if validation is not None:
        checksum = _checksum(checksum, validation)
    return list(np.ravel(data.bags.all_gather(np.array([checksum], np.uint32))).tolist())


def fit(
    apply: Apply,
    params: Params,
    bags: Bags,
    *,
    state: Any = None,
    validation: Bags | None = None,
    patience: int | None = None,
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
    r"""Train a scorer by maximising the likelihood of the bags' labels.

    With :math:`\ell_b` the bag model's log-likelihood of bag :math:`b`, :math:`w_b` its weight and
    :math:`\alpha` the penalty, it minimises

    .. math:: -\frac{\sum_b w_b \, \ell_b}{\sum_b w_b} + \frac{\alpha}{2} \sum_W \| W \|^2,

    where :math:`W` runs over the trained arrays that have two or more axes.

    Args:
        apply: `apply(params, x)` maps `[rows, features...]` to `[rows, outputs]` logits. With
            `state`, it is `logits, state = apply(params, state, x, *, key, mask, training)`,
            called once a step on all of that step's rows: `key` is fresh each time, `mask` marks
            the real rows, and `training` is false for validation.
        params: Any pytree: where to start. Leaves that are not floating point are left as they are.
        bags: Labelled bags.
        state: What the network carries from step to step and is never trained, such as batch
            statistics; `{}` for a network that only needs a key. It needs an `optimizer`.
        validation: Labelled bags to score after each step. The result is the best step's.
        patience: Stop after this many steps without a lower validation loss.
        optimizer: Any optax transformation, in place of `solver`.
        bag_model: `(logits, labels, mask)` to each bag's log-likelihood; by default
            `log_likelihood`. If it takes `max_labels`, it is given each batch's bound. Bags with
            unknown labels or known instances need one that takes `unknown` or `allowed`. For
            `miss_rate` or `contexts`, give `functools.partial(log_likelihood, ...)`.
        key: Shuffles the minibatches, and seeds the network's keys; by default `jax.random.key(0)`.
        solver: `"lbfgs"`, or `"em"` for the generalised EM of Pham et al.
        batch_size: Bags in a minibatch. By default every step sees them all. Bags on disk are
            read as they are needed, with minibatches or with `"lbfgs"`.
        penalty: Adds `penalty / 2` times the squares of all parameters but vectors and scalars.
        weights: `[bags]`, by default all 1. A weight of 0 holds a bag out without compiling again.
        max_steps: The most steps; with minibatches, the most passes over the bags.
        tolerance: Converged means that five steps in a row each changed the loss by less than
            `tolerance * max(1, |loss|)`. With an `optimizer`, whose updates may be small for
            other reasons, the gradient's squared norm must be below that too.
        approximate_above: Use belief propagation for just the bags with more labels than this.
            A warning says how many those are.
        mesh: Share the bags among these devices. With several processes, each passes its own
            bags and otherwise the same arguments, and all get the same result.
        checkpoint: A file to keep the run's state in. The same call resumes from it.
        checkpoint_every: The seconds between checkpoints.
        unusable: For empty and impossible bags, `"warn"` leaves them out and `"error"` raises.
        progress: Called now and then with the steps so far and the loss.

    Returns:
        A `FitResult`, which unpacks as `params, history, converged`.

    Examples:
        Only the first bag has a wren, and only it has an instance at 1. So that is the wren.

        >>> import jax
        >>> import numpy as np
        >>> import mimljax
        >>> from mimljax.scorers import linear
        >>> instances = [np.array([[-1.0], [1.0]]), np.array([[-1.0], [-1.0]])]
        >>> bags = mimljax.Bags.from_list(instances, [{"wren"}, set()])
        >>> params = linear.init(jax.random.key(0), 1, 2)  # Two outputs: novel, and wren.
        >>> result = mimljax.fit(linear.apply, params, bags, penalty=0.01)
        >>> result.converged
        True
        >>> print(linear.apply(result.params, bags[0]).argmax(-1))
        [0 1]

    References:
        Pham, Raich, Fern and Perez Arriaga, *Multi-instance multi-label learning in the presence
        of novel class instances*, ICML 2015.
    """
    check_trainable("bags", bags)
    if not penalty >= 0:
        raise ValueError(f"penalty must be at least 0, not {penalty}.")
    if max_steps < 1:
        raise ValueError(f"max_steps must be at least 1, not {max_steps}.")
    if patience is not None and validation is None:
        raise ValueError("patience needs bags to watch. Pass them as validation.")
    if patience is not None and not (isinstance(patience, numbers.Integral) and patience >= 1):
        raise ValueError(f"patience must be a whole number of at least 1, not {patience!r}.")
    chosen = _choose_solver(solver, optimizer, batch_size, state)
    model = as_likelihood(bag_model, approximate_above)
    key = jax.random.key(0) if key is None else key
    trained, frozen, skeleton = partition(params)
    if not jax.tree.leaves(trained):
        raise ValueError("params holds no floating-point array to train.")

    def as_data(bags: Bags, weights: np.ndarray) -> Data:
        return Data(ShardedBags(mesh, bags, model.limits), as_rows(bags.instances), weights[None])

    data, held_out = as_data(bags, usable_weights(bags, model.limits, weights, unusable)), None
    if validation is not None:
        validation = like_training(validation, bags)
        usable = usable_weights(validation, model.limits, None, unusable, validating=True)
        held_out = as_data(validation, usable)

    saving = None
    if checkpoint is not None:
        settings = model, float(penalty), key, repr((solver, batch_size, approximate_above))
        checksums = _checksums(base.start(chosen, trained, state), settings, data, held_out)
        saving = Checkpoint(checkpoint, checkpoint_every, checksums, data.bags.is_first_process)

    def watch(snapshot: Snapshot) -> None:
        if progress is not None and not snapshot.epoch.runs_done:
            progress(len(snapshot.history), float(snapshot.history[-1]))

    network = Network(apply, skeleton, frozen, key=None if state is None else key)
    (end,) = train(
        chosen,
        Objective(network, model, float(penalty), data.bags.mesh),
        data,
        [trained],
        base.Stop(int(max_steps), float(tolerance)),
        network_state=state,
        batching=None if batch_size is None else Batching(batch_size, key),
        validation=held_out,
        patience=patience,
        checkpoint=saving,
        watch=watch,
    )
    trained, state = jax.device_put((end.params, end.network_state))
    final = dataclasses.replace(network, state=state, training=False)
    warn_if_unconverged(
        model, bags, lambda x: np.asarray(final(trained, x, np.ones(len(x), bool))[0])
    )
    losses = None if validation is None else end.validation_history
    return FitResult(network.whole(trained), end.history, end.converged, state, losses)
