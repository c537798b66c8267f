"""A model file's record: every key of a `Model`, and the upgrade from each earlier version."""

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, TypeVar, cast

import jax
import numpy as np

from mimljax import storage
from mimljax.bags.sound import Frontend
from mimljax.likelihood.contexts import Contexts
from mimljax.likelihood.models import BAG_MODELS, BagModel
from mimljax.likelihood.models.size_neutral import SizeNeutral
from mimljax.model.columns import Columns
from mimljax.model.fitted import Model, Origin, Seen
from mimljax.model.glitches import Bounds
from mimljax.model.scaling import Scaling
from mimljax.model.scorers import Forest, Layers, Net, OwnScorer, Scorer, check_net, initial_params
from mimljax.model.sizes import Sizes
from mimljax.model.task import Task
from mimljax.model.thresholds import Thresholds
from mimljax.model.unfamiliarity import Centres
from mimljax.pytrees import as_numbers, from_numbers
from mimljax.scorers import linear, rbf, trees

Record = dict[str, Any]
_Part = TypeVar("_Part")

# They are spelled out, so that renaming a field cannot change the format unnoticed.
_KEYS: dict[type, tuple[str, ...]] = {
    Task: ("classes", "one_label", "form", "absent", "positive", "novel_label", "adds_novel"),
    Columns: ("count", "names", "medians"),
    Bounds: ("low", "high", "medians"),
    Frontend: ("encoder", "sample_rate", "window", "hop", "probe"),
    Scaling: ("centre", "factor", "knots"),
    rbf.Basis: ("landmarks", "delta", "whitening"),
    linear.Params: ("weights", "bias"),
    trees.Trees: ("features", "thresholds", "leaves"),
    Thresholds: ("values", "positive", "sizes", "shifts"),
    Centres: ("origin", "ranges", "centres", "radius"),
}
# Loose enough for another device's rounding, which on a GPU may be that of ten bits.
_PROBE_TOLERANCE = 0.02


class WrongScorer(ValueError):
    """The file is sound, but the `scorer` that came with it is missing or does not fit."""


def packed(part: Any) -> Record | None:
    return None if part is None else {key: getattr(part, key) for key in _KEYS[type(part)]}


def unpacked(kind: type[_Part], record: Record) -> _Part:
    return kind(**{key: record[key] for key in _KEYS[kind]})


def packed_arguments(arguments: Mapping[str, Any]) -> Record:
    """An estimator's arguments as JSON values, in the order of their names."""
    record = {name: arguments[name] for name in sorted(arguments)}
    if not isinstance(record["random_state"], numbers.Integral):
        record["random_state"] = None
    if not isinstance(record.get("scorer", ""), str):
        record["scorer"] = None  # A net of the user's own is code.
    # JSON would turn a dict's keys into text.
    return {
        name: {"items": list(value.items())} if isinstance(value, dict) else value
        for name, value in record.items()
    }


def unpacked_arguments(record: Record) -> dict[str, Any]:
    def argument(value: Any) -> Any:
        if isinstance(value, dict):
            return dict(value["items"])
        return tuple(value) if isinstance(value, list) else value

    return {name: argument(value) for name, value in record.items()}


def _packed_own_scorer(scorer: OwnScorer) -> Record:
    """With its logits on a few made-up rows, by which other code in the same shapes is noticed."""
    probe = scorer.probe()
    return {
        "kind": "own",
        "scaling": packed(scorer.scaling),
        "arrays": {path: as_numbers(leaf) for path, leaf in scorer.arrays().items()},
        "bias": scorer.bias,
        "probe": probe,
        "probe_logits": scorer.of_scaled(probe),
    }


def _unpacked_own_scorer(record: Record, net: Net | None) -> OwnScorer:
    if net is None:
        raise WrongScorer(
            "this model was trained with a scorer of your own, and a file holds no code. In "
            "Python, give the same one again: mimljax.load(path, scorer=net)."
        )
    scaling, saved, bias = unpacked(Scaling, record["scaling"]), record["arrays"], record["bias"]
    try:
        check_net(net)
        start = OwnScorer(
            scaling, net, initial_params(net, 0, len(scaling.centre), len(bias)), bias
        )
    except ValueError as error:
        raise WrongScorer(str(error)) from error
    cure = "Give the scorer that it was trained with."
    shapes = {path: as_numbers(leaf).shape for path, leaf in start.arrays().items()}
    for path in [*saved, *shapes]:
        in_file = saved[path].shape if path in saved else "missing"
        if shapes.get(path) != in_file:
            raise WrongScorer(
                f"its parameter {path} is {in_file}, and the scorer's is "
                f"{shapes.get(path, 'missing')}. {cure}"
            )

    def restored(path: Any, leaf: Any) -> Any:
        key = jax.tree_util.keystr(path)
        return from_numbers(saved[key], leaf) if key in saved else leaf

    scorer = start._replace(params=jax.tree.map_with_path(restored, start.params))
    expected = record["probe_logits"]
    tolerance = _PROBE_TOLERANCE * np.nanstd(expected - bias) + 1e-5
    if not np.allclose(scorer.of_scaled(record["probe"]), expected, 1e-5, tolerance, True):
        raise WrongScorer(
            f"with its parameters, this scorer gives other logits than it did. {cure}"
        )
    return scorer


def _packed_scorer(scorer: Scorer) -> Record:
    if isinstance(scorer, Layers):
        return {
            "kind": "layers",
            "scaling": packed(scorer.scaling),
            "basis": packed(scorer.basis),
            "layers": list(map(packed, scorer.layers)),
            "gated": scorer.is_gated,
        }
    if isinstance(scorer, Forest):
        return {
            "kind": "forest",
            "scaling": packed(scorer.scaling),
            "trees": packed(scorer.params.trees),
            "bias": scorer.params.bias,
        }
    if isinstance(scorer, OwnScorer):
        return _packed_own_scorer(scorer)
    raise TypeError(f"A {type(scorer).__name__} has no form in a model file.")


def _unpacked_scorer(record: Record, net: Net | None) -> Scorer:
    kind = record["kind"]
    if kind == "layers":
        basis = record["basis"] and unpacked(rbf.Basis, record["basis"])
        layers = tuple(unpacked(linear.Params, layer) for layer in record["layers"])
        return Layers(unpacked(Scaling, record["scaling"]), basis, layers, record["gated"])
    if kind == "forest":
        params = trees.Params(unpacked(trees.Trees, record["trees"]), record["bias"])
        return Forest(unpacked(Scaling, record["scaling"]), params)
    if kind == "own":
        return _unpacked_own_scorer(record, net)
    raise KeyError(kind)


def _unpacked_bag_model(record: Record) -> BagModel:
    fields = dict(record["fields"])
    for name, kind in {"contexts": Contexts, "size_neutral": SizeNeutral}.items():
        if fields.get(name) is not None:
            fields[name] = kind(*fields[name])
    return dataclasses.replace(cast(Any, BAG_MODELS[record["name"]]), **fields)


def _packed_frontend(frontend: Frontend | None) -> Record | None:
    if frontend is not None and callable(frontend.encoder):  # A function is code.
        frontend = frontend._replace(encoder=None)
    return packed(frontend)


def to_record(model: Model) -> Record:
    fields = dataclasses.asdict(cast(Any, model.bag_model))
    return {
        "estimator": model.origin.estimator,
        "settings": packed_arguments(model.origin.arguments),
        "report": dict(model.origin.report),
        "task": packed(model.task),
        "columns": packed(model.columns),
        "bounds": packed(model.columns.bounds),
        "frontend": _packed_frontend(model.columns.frontend),
        "scorer": _packed_scorer(model.scorer),
        "bag_model": {"name": model.bag_model.name, "fields": fields},
        "thresholds": packed(model.thresholds),
        "centres": packed(model.seen.centres),
        "fingerprints": model.seen.fingerprints,
        "sizes": model.seen.sizes,
    }


def from_record(record: Record, net: Net | None = None) -> Model:
    task = unpacked(Task, record["task"])
    scorer = _unpacked_scorer(record["scorer"], net)
    arguments = unpacked_arguments(record["settings"])
    if isinstance(scorer, OwnScorer):
        arguments["scorer"] = net
    bounds = record["bounds"] and unpacked(Bounds, record["bounds"])
    frontend = unpacked(Frontend, record["frontend"]) if record.get("frontend") else None
    columns = unpacked(Columns, record["columns"])
    return Model(
        task=dataclasses.replace(task, classes=tuple(task.classes)),
        columns=dataclasses.replace(columns, bounds=bounds, frontend=frontend),
        scorer=scorer,
        bag_model=_unpacked_bag_model(record["bag_model"]),
        thresholds=record["thresholds"] and unpacked(Thresholds, record["thresholds"]),
        seen=Seen(
            record["centres"] and unpacked(Centres, record["centres"]),
            record["fingerprints"],
            record["sizes"] and Sizes(*record["sizes"]),
        ),
        origin=Origin(record["estimator"], arguments, record["report"]),
    )


def _from_1(record: Record) -> Record:
    """Version 2 added optional fields to the bag models: contexts and the miss rate."""
    return record


def _from_2(record: Record) -> Record:
    return record | {"thresholds": None, "centres": None, "fingerprints": None}


def _from_3(record: Record) -> Record:
    scorer = record["scorer"] | {"gated": False}
    return record | {"scorer": scorer, "sizes": None}


def _from_4(record: Record) -> Record:
    """Version 5 names the bag model and the kind of scorer, which were told by their keys."""
    labels, fields, scorer = record["labels"], record["bag_model"], record["scorer"]
    is_single = labels["form"] == "single"
    task = labels | {
        "one_label": is_single,
        "form": "names" if is_single else labels["form"],
        "novel_label": record["settings"]["novel_label"],
        "adds_novel": False,
    }
    name = fields.get("pooling", "attention" if "one_class" in fields else "label_set")
    thresholds, sizes = record["thresholds"], record["sizes"]
    reported = "settings", "trials", "history", "converged", "gains", "held_out"
    return record | {
        "task": task,
        "bounds": None,
        "bag_model": {"name": name, "fields": fields},
        "scorer": scorer | {"kind": "layers" if "layers" in scorer else "forest"},
        "report": {key: scorer[key] for key in reported if key in scorer},
        "thresholds": thresholds and thresholds | {"sizes": None, "shifts": None},
        "sizes": sizes and [*sizes, sum(sizes) / 2, 0.0],  # The mean size was not kept.
    }


# From each version to the next. The clusterers' records are the same in all of them.
_UPGRADES: dict[int, Callable[[Record], Record]] = {1: _from_1, 2: _from_2, 3: _from_3, 4: _from_4}


def holds_model(record: Record) -> bool:
    """False for the record of a clusterer, or of a model for photos."""
    return "bag_model" in record


@contextlib.contextmanager
def opened(path: storage.StrPath) -> Iterator[Record]:
    """The file's record in today's version. An error in unpacking it names the file."""
    record = storage.read(path)
    if "checkpoint" in record:
        raise ValueError(f"{path}: this is a checkpoint. Resume it with fit(..., checkpoint=path).")
    try:
        if holds_model(record):
            for version in range(record["version"], storage.FORMAT_VERSION):
                record = _UPGRADES[version](record)
        yield record
    except WrongScorer as error:
        raise ValueError(f"{path}: {error}") from error.__cause__
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: this model is damaged, or needs a newer mimljax ({error!r}). "
            "Upgrade mimljax, or train the model again."
        ) from None


def save(model: Model, target: storage.StrPath | IO[bytes]) -> None:
    storage.write(target, to_record(model))
