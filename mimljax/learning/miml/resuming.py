"""The checkpoint of a call of `MIMLClassifier.fit`, and how it is told from another call's."""

import os
import zlib

import jax
import numpy as np

from mimljax.bags.checks import plain
from mimljax.bags.known import known_columns
from mimljax.bags.screening import without_features
from mimljax.learning.miml.architectures import OwnNet
from mimljax.learning.miml.arguments import MIMLArguments, architecture_of, is_auto, replaced
from mimljax.learning.recipe import Job, as_dict, initial_logits
from mimljax.model.files import packed_arguments
from mimljax.pytrees import as_bytes, is_array
from mimljax.training import checkpoints
from mimljax.training.checkpoints import Checkpoint


def _checksum(arguments: MIMLArguments, job: Job) -> int:
    """Of what the user gave. What was computed from it may differ in rounding on another day.

    Checkpoints hold this, so it must stay the same for the same call.
    """
    settings = packed_arguments(as_dict(arguments)) | {"bag_model": job.bag_model.name}
    for name in ("false_alarm_rate", "novel_label"):  # The last run does not depend on them.
        del settings[name]
    if plain(settings["size_neutral"]) is False:
        del settings["size_neutral"]
    bags, architecture = job.bags, architecture_of(arguments, job)
    if isinstance(architecture, OwnNet):
        n_logits = len(initial_logits(job.bag_model, bags, job.weights))
        start = jax.tree.leaves(architecture.initial_params(bags.instances.shape[1], n_logits))
        settings["scorer"] = [as_bytes(leaf) for leaf in start if is_array(leaf)]
    order = np.argsort(job.positions)
    given = job._replace(bags=without_features(bags)).on_some(order)
    bags = given.bags
    arrays = given.fingerprints, bags.offsets, bags.labels, bags.unknown, known_columns(bags)
    checksum = 0
    for leaf in jax.tree.leaves((arrays, given.weights, given.groups, settings)):
        raw = leaf.tobytes() if isinstance(leaf, np.ndarray) else repr(plain(leaf)).encode()
        checksum = zlib.crc32(raw, checksum)
    return checksum


def resumed(arguments: MIMLArguments, job: Job) -> tuple[MIMLArguments, Checkpoint | None]:
    """The call's checkpoint, and the arguments that it was begun with.

    Up to version 4, a call without a scorer or a miss rate meant the kernel and none, and
    no model was size-neutral.
    """
    path = job.run.checkpoint
    if path is None:
        return arguments, None
    if os.path.exists(path):
        before = {"scorer": "rbf", "miss_rate": 0.0, "size_neutral": False}
        changes = {name: old for name, old in before.items() if is_auto(getattr(arguments, name))}
        earlier = replaced(arguments, changes)
        if changes and checkpoints.read(path)["checksum"] == [_checksum(earlier, job)]:
            arguments = earlier
    return arguments, Checkpoint(path, job.run.checkpoint_every, [_checksum(arguments, job)])
