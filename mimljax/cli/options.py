"""The options that several commands share, as dataclasses whose fields become flags."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from mimljax.bags import Bags
    from mimljax.io.common import Options
    from mimljax.learning.recipe import Recipe


def _reading(description: str, *names: str) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="Reading", show_default=False)


def _sound(description: str) -> Any:
    return typer.Option(help=description, rich_help_panel="Sound", show_default=False)


def _training(description: str, *names: str) -> Any:
    return typer.Option(*names, help=description, rich_help_panel="Training")


@dataclasses.dataclass
class ReadFlags:
    bag_column: Annotated[
        str | None,
        _reading("The column of bag ids, if it is not 'bag'; or several, as in site,file."),
    ] = None
    labels: Annotated[
        str | None,
        _reading(
            "The column of label names, or a column for each class: a,b,c or 'sp_*'. "
            "In .mat and .npz, the variable."
        ),
    ] = None
    labels_file: Annotated[
        list[Path] | None,
        _reading(
            "A table with a row for each bag or event, a folder of Raven tables or Audacity "
            "tracks, or Mulan's XML. Repeat it to join tables."
        ),
    ] = None
    truth_file: Annotated[
        Path | None, _reading("A table or folder of timed events, as from Raven, for scoring only.")
    ] = None
    known_file: Annotated[
        Path | None, _reading("Such timed events to train on. A few recordings will do.")
    ] = None
    truth_column: Annotated[
        str | None, _reading("Instance labels, for scoring only, if not 'instance_label'.")
    ] = None
    features: Annotated[str | None, _reading("The feature columns; by default all the rest.")] = (
        None
    )
    keep: Annotated[
        str | None, _reading("Columns to carry through as text, such as start,end.")
    ] = None
    label_separator: Annotated[str, _reading("What joins the labels in a cell, if not ';'.")] = ";"
    delimiter: Annotated[str | None, _reading("The character between cells, or tab.")] = None
    decimal: Annotated[str | None, _reading("The decimal mark: '.' or ','.")] = None
    encoding: Annotated[str | None, _reading("Such as utf-8 or cp1250.")] = None
    sheet: Annotated[str | None, _reading("The sheet of a workbook.")] = None
    variable: Annotated[str | None, _reading("The variable of bags in .mat, .npz, .h5 or .pt.")] = (
        None
    )
    orientation: Annotated[
        str | None, _reading("Instances are the 'rows' or 'columns' of a bag.")
    ] = None
    label_orientation: Annotated[
        str | None, _reading("Bags are the 'rows' or 'columns' of square labels.")
    ] = None
    union_labels: Annotated[
        bool, _reading("Give each bag the labels of all its rows.", "--union-labels")
    ] = False
    verbatim_labels: Annotated[
        bool, _reading("Every label is a class as written: Co and CO, NA, 0.", "--verbatim-labels")
    ] = False
    negative_label: Annotated[
        str | None, _reading("The label that means no class, such as 0 or normal.")
    ] = None
    join_by: Annotated[
        str | None, _reading("Join bags by this column of the labels file, such as a patient.")
    ] = None
    unlabelled: Annotated[
        str | None, _reading("Bags with no row in the labels file: drop, unknown or empty.")
    ] = None
    missing: Annotated[
        list[str] | None,
        _reading(
            "More words or numbers that mean unknown: ND,-999. '*' is any text among features."
        ),
    ] = None
    blank: Annotated[
        str | None, _reading("An empty cell of labels means 'empty' (no labels) or 'unknown'.")
    ] = None
    presence_column: Annotated[
        str | None, _reading("The column that marks a row's label as present or absent, or none.")
    ] = None
    verbatim_ids: Annotated[
        bool, _reading("Rows with one id are one bag, even from two sites.", "--verbatim-ids")
    ] = False
    format: Annotated[
        str | None,
        _reading("csv, headerless, xlsx, parquet, arff, mat, npz, h5, pt, sparse or c45."),
    ] = None
    on_disk: Annotated[
        bool | None,
        _reading(
            "Read a folder's features only as they are needed. By default, if they are large.",
            "--on-disk/--in-memory",
        ),
    ] = None

    encoder: Annotated[
        str | None, _sound("spectrogram (the default), birdnet, or an .onnx or .tflite file.")
    ] = None
    window: Annotated[
        float | None, _sound("The seconds in an instance: about one call. By default 0.5.")
    ] = None
    hop: Annotated[
        float | None, _sound("The seconds from one window to the next. By default half a window.")
    ] = None
    sample_rate: Annotated[
        int | None, _sound("By default the encoder's, or else the median of the recordings'.")
    ] = None

    def options(self) -> "Options":
        from mimljax.io.common import Options

        values = dataclasses.asdict(self)
        values["missing"] = ",".join(self.missing or ())
        for name in ("bag_column", "labels", "features", "keep", "missing"):
            values[name] = tuple(filter(None, map(str.strip, (values[name] or "").split(","))))
        if self.delimiter == "tab":
            values["delimiter"] = "\t"
        values["labels_files"] = tuple(values.pop("labels_file") or ())
        id_columns = values.pop("bag_column")
        return Options(**values).with_id_columns(id_columns)


class Model(StrEnum):
    auto = "auto"
    linear = "linear"
    rbf = "rbf"
    mlp = "mlp"
    milboost = "milboost"


@dataclasses.dataclass
class TrainFlags:
    model: Annotated[Model, _training("The scorer. auto chooses linear or rbf.")] = Model.auto
    bag_model: Annotated[
        str | None,
        _training(
            "label_set, noisy_or, generalised_mean, log_sum_exp or attention. "
            "By default label_set, or noisy_or for two labels such as tumour and normal."
        ),
    ] = None
    novel: Annotated[bool, _training("Whether instances may belong to no known class.")] = True
    novel_weight: Annotated[
        float | None, _training("1 is the paper's model. By default it is chosen.")
    ] = None
    contexts: Annotated[
        str,
        _training(
            "Learn which classes come together: auto, none, or a tilt such as 2. "
            "With --novel-weight, auto is none."
        ),
    ] = "auto"
    miss_rate: Annotated[
        str,
        _training(
            "The chance that the labeller missed a class: auto, 0, or a rate such as 0.1. "
            "With milboost, auto is 0."
        ),
    ] = "auto"
    size_neutral: Annotated[
        bool | None,
        _training("Whether a bag's size says nothing of its labels. By default it is chosen."),
    ] = None
    false_alarm_rate: Annotated[
        float | None,
        _training("Set thresholds that flag this share of the bags without a class, such as 0.01."),
    ] = None
    penalty: Annotated[float | None, _training("The L2 penalty. By default it is chosen.")] = None
    width: Annotated[float | None, _training("The kernel's width. By default it is chosen.")] = None
    sharpness: Annotated[
        float | None,
        _training("Of generalised_mean and log_sum_exp. By default it is chosen; milboost's is 5."),
    ] = None
    rounds: Annotated[int | None, _training("The most rounds of milboost.")] = None
    positive_label: Annotated[
        str | None, _training("Of two labels, the one that a single instance gives a bag.")
    ] = None
    approximate_above: Annotated[
        int | None, _training("Approximate just the bags with more labels than this.")
    ] = None
    impute: Annotated[bool, _training("Fill missing features with their median.", "--impute")] = (
        False
    )
    strict: Annotated[bool, _training("Stop at empty or impossible bags.", "--strict")] = False
    seed: Annotated[
        int, typer.Option(help="The random seed.", min=0, max=2**32 - 1, rich_help_panel="Training")
    ] = 0

    def _contexts(self) -> float | None:
        """False for none, and None to leave it to the search."""
        if self.contexts in ("auto", "none"):
            return None if self.contexts == "auto" else False
        try:
            return float(self.contexts)
        except ValueError:
            raise ValueError(
                f"--contexts must be auto, none or a number such as 2, not {self.contexts!r}."
            ) from None

    def _miss_rate(self) -> float | None:
        try:
            return None if self.miss_rate == "auto" else float(self.miss_rate)
        except ValueError:
            raise ValueError(
                f"--miss-rate must be auto or a number such as 0.1, not {self.miss_rate!r}."
            ) from None

    def _arguments(self) -> dict[str, Any]:
        """The classifier's. A flag that is not given leaves the classifier's own default."""
        boosts, contexts = self.model == Model.milboost, self._contexts()
        optional = {
            "scorer": (None if boosts else self.model.value, True),
            "bag_model": (self.bag_model, True),
            "novel_weight": (self.novel_weight, True),
            "contexts": (None if boosts and contexts is False else contexts, not boosts),
            "penalty": (self.penalty, not boosts),
            "width": (self.width, self.model in (Model.auto, Model.rbf)),
            "size_neutral": (self.size_neutral, not boosts),
            "sharpness": (self.sharpness, True),
            "miss_rate": (self._miss_rate(), True),
            "n_rounds": (self.rounds, boosts),
        }
        for name, (value, applies) in optional.items():
            if value is not None and not applies:
                flag = name.removeprefix("n_").replace("_", "-")
                raise ValueError(f"--{flag} does not apply to --model {self.model}. Leave it out.")
        return {name: value for name, (value, _) in optional.items() if value is not None} | {
            "novel": self.novel,
            "false_alarm_rate": self.false_alarm_rate,
            "positive_label": self.positive_label,
            "approximate_above": self.approximate_above,
            "impute": self.impute,
            "unusable": "error" if self.strict else "warn",
            "random_state": self.seed,
        }

    def recipe(self, bags: "Bags") -> "Recipe":
        """For these labelled bags. The bag model is named, so the tables have its columns."""
        from mimljax.learning import boosting
        from mimljax.learning.miml import fitting
        from mimljax.learning.miml.arguments import MIMLArguments, bag_model_name
        from mimljax.learning.recipe import task_of

        if self.model == Model.milboost:
            booster = boosting.BoostArguments(**self._arguments())
            task = task_of(booster, bags).answering_in_names()
            if self.bag_model is None and not task.is_yes_or_no:
                booster.bag_model = "label_set"
            return boosting.recipe(booster, task)
        arguments = MIMLArguments(**self._arguments())
        task = task_of(arguments, bags).answering_in_names()
        arguments.bag_model = bag_model_name(arguments, task)
        return fitting.recipe(arguments, task)


def _running(description: str, **options: Any) -> Any:
    return typer.Option(help=description, rich_help_panel="Long runs", **options)


@dataclasses.dataclass
class RunFlags:
    checkpoint: Annotated[
        Path | None,
        _running("A file for training's state. The same command resumes from it."),
    ] = None
    checkpoint_every: Annotated[float, _running("The seconds between checkpoints.", min=0)] = 60
    devices: Annotated[
        int | None, _running("Share the bags among this many devices, such as GPUs.", min=1)
    ] = None

    def arguments(self) -> dict[str, Any]:
        """For `fit` or `cross_validate`."""
        import jax

        mesh = None
        if self.devices is not None:
            found = jax.local_devices()
            if self.devices > len(found):
                raise ValueError(
                    f"--devices is {self.devices}, but JAX finds {len(found)} "
                    f"({found[0].device_kind}). Ask for fewer, or install JAX for your accelerator."
                )
            mesh = jax.make_mesh((self.devices,), ("bags",), devices=found[: self.devices])
        every = self.checkpoint_every
        return {"checkpoint": self.checkpoint, "checkpoint_every": every, "mesh": mesh}


def _deciding(description: str, **options: Any) -> Any:
    return typer.Option(help=description, rich_help_panel="Decisions", **options)


@dataclasses.dataclass
class DecisionFlags:
    novel_groups: Annotated[
        str | None,
        _deciding(
            "Add a column that groups the novel instances, the most like a class first: "
            "a number of groups, or 'auto'."
        ),
    ] = None
    review: Annotated[
        Path | None,
        _deciding("Also write questions for `fit --answers`, as an .html page or a table."),
    ] = None
    questions: Annotated[int | None, _deciding("The rows of --review, if not 100.", min=1)] = None
    events: Annotated[
        Path | None,
        _deciding(
            "Also write runs of one class for Raven: as one table, such as events.txt, or in a "
            "folder, with a table for each recording."
        ),
    ] = None
    geojson: Annotated[
        Path | None, _deciding("Also write each slide's tiles in this folder, for QuPath.")
    ] = None
    tile_size: Annotated[
        str | None,
        _deciding("A tile's side in full-resolution pixels, or a column with it, if no file says."),
    ] = None
    coordinate_scale: Annotated[
        str | None,
        _deciding("The full-resolution pixels in one unit of x and y, or a column with that."),
    ] = None
    times: Annotated[
        str | None,
        _deciding("The time columns, if not start,end. For windows of 3 seconds: start,3."),
    ] = None
    event_gap: Annotated[
        float | None, _deciding("Join instances that are up to this many seconds apart.", min=0)
    ] = None
    recordings: Annotated[
        Path | None,
        _deciding("The folder of sound files, for the events' paths and the review page's clips."),
    ] = None

    def check(self) -> None:
        for name, owners in {
            "questions": ["review"],
            "times": ["events", "review"],
            "event_gap": ["events"],
            "tile_size": ["geojson"],
            "coordinate_scale": ["geojson"],
            "recordings": ["events", "review"],
        }.items():
            if getattr(self, name) is not None and not any(getattr(self, one) for one in owners):
                raise ValueError(
                    f"--{name.replace('_', '-')} applies to --{' or --'.join(owners)}. Add that, "
                    "or leave it out."
                )


@dataclasses.dataclass
class PhotoFlags:
    truth: Annotated[
        Path | None, typer.Option(help="A table image,class,x0,y0,x1,y1, for scoring only.")
    ] = None
    co_saliency: Annotated[bool, typer.Option(help="Save a map of the object in each photo.")] = (
        True
    )
    weights: Annotated[
        Path | None, typer.Option(help="A folder with DINOv2's files, in place of a download.")
    ] = None
    cache: Annotated[
        Path | None, typer.Option(help="Where to keep features, if not in your cache folder.")
    ] = None


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a dataclass parameter as a flag, and gather them again."""
    parameters = inspect.signature(command).parameters
    groups = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if parameter.annotation in (ReadFlags, TrainFlags, RunFlags, DecisionFlags, PhotoFlags)
    }

    @functools.wraps(command)
    def gathering(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
        command(**values)

    flags = [parameter for name, parameter in parameters.items() if name not in groups]
    flags += [
        flag for group in groups.values() for flag in inspect.signature(group).parameters.values()
    ]
    signature = inspect.Signature([flag.replace(kind=flag.KEYWORD_ONLY) for flag in flags])
    gathering.__signature__ = signature  # type: ignore[attr-defined]
    gathering.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return gathering
