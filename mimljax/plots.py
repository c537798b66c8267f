"""The report's figures. Each function returns a matplotlib `Figure`, and needs no display.

Most take the `Predictions` that `mimljax.annotate` and `mimljax.cross_validate` return.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from sklearn.metrics import auc, precision_recall_curve, roc_curve

from mimljax.arguments import check_choice
from mimljax.bags import NOVEL, Bags
from mimljax.model.predictions import Predictions, detected_columns, select, with_verdicts
from mimljax.results import places
from mimljax.results.scores import class_results

__all__ = [
    "bag_strips",
    "class_colours",
    "class_scores",
    "confusion_matrix",
    "heat_map",
    "image_bags",
    "learning_curve",
    "novelty_histogram",
    "precision_recall",
    "roc",
    "roc_curves",
]

NOVEL_COLOUR = "#c51b2d"
"""The red that every figure keeps for the novel class."""
HEAT_COLOURS = "viridis"
_NO_CLASS_COLOUR = "#e4e4e4"
_INK = "#1f5f8b"
_MOST_CLASSES = 40
_LONGEST_NAME = 28


def class_colours(classes: Sequence[Any]) -> dict[Any, str]:
    """A colour for each class. Red is kept for the novel class, and pale grey for none.

    Args:
        classes: The class names. Colours go by position, and repeat after 24.

    Returns:
        A hex colour for each class, for `"novel"`, and for `""`, which is no class.

    Examples:
        >>> from mimljax import plots
        >>> plots.class_colours(["jay", "wren"])
        {'novel': '#c51b2d', '': '#e4e4e4', 'jay': '#1f77b4', 'wren': '#ff7f0e'}
    """
    paired = [to_hex(matplotlib.colormaps["tab20"](index)) for index in range(20)]
    palette = [paired[index + shade] for shade in (0, 1) for index in (0, 2, 4, 8, 10, 12, 16, 18)]
    palette += [
        to_hex(matplotlib.colormaps["tab20b"](index)) for index in (0, 4, 8, 16, 2, 6, 10, 18)
    ]
    colours = {name: palette[index % len(palette)] for index, name in enumerate(classes)}
    return {NOVEL: NOVEL_COLOUR, "": _NO_CLASS_COLOUR} | colours


def _shown(name: Any) -> str:
    """A name cut to fit, with nothing that matplotlib would read as mathematics."""
    text = " ".join(str(name).split()) or "none"
    text = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
    return text.replace("$", r"\$")


def _axes(width: float = 5.2, height: float = 3.2) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def learning_curve(*histories: np.ndarray) -> Figure:
    """The training loss at each step.

    Args:
        *histories: One or more `[steps]` arrays, such as a classifier's `history_`.

    Returns:
        A `Figure` with a line for each history.

    Examples:
        >>> import io
        >>> from mimljax import plots
        >>> figure = plots.learning_curve([2.0, 0.9, 0.6], [1.8, 1.0, 0.7, 0.6])
        >>> len(figure.axes[0].lines)
        2
        >>> figure.savefig(io.BytesIO(), format="svg")  # Or a path.
    """
    figure, axes = _axes()
    for history in histories:
        axes.plot(
            np.arange(1, len(history) + 1),
            history,
            color=_INK,
            alpha=1 if len(histories) == 1 else 0.5,
        )
    axes.set(xlabel="Step", ylabel="Training loss", ylim=(min(0, *map(np.min, histories)), None))
    return figure


def class_scores(predictions: Predictions) -> Figure:
    """Precision and recall of the bag labels, for the 40 most common classes.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`.
            If the bags have no labels, the bars are empty.

    Returns:
        A `Figure` with a pair of bars for each class, the commonest at the top.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> figure = mimljax.plots.class_scores(predictions)
        >>> [bars.get_label() for bars in figure.axes[0].containers]
        ['Precision', 'Recall']
    """
    results = sorted(class_results(predictions), key=lambda result: -result.given)[:_MOST_CLASSES]
    figure, axes = _axes(6.4, 1.2 + 0.25 * len(results))
    rows = np.arange(len(results))
    axes.barh(
        rows - 0.2, [result.precision for result in results], 0.4, color=_INK, label="Precision"
    )
    axes.barh(
        rows + 0.2, [result.recall for result in results], 0.4, color="#e8a33d", label="Recall"
    )
    axes.set_yticks(rows, [_shown(result.name) for result in results])
    axes.set(xlim=(0, 1), ylim=(len(results) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def precision_recall(predictions: Predictions) -> Figure:
    """Precision against recall of the bag labels, as each class's threshold falls.

    A dot marks the decisions that were made, and a dotted line what guessing gets.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`, on labelled bags.

    Returns:
        A `Figure` with a panel for each of the 40 most common classes that some bag has. Where
        folds have their own thresholds, the median is shown, and the dot may lie off the curve.

    Raises:
        ValueError: If no bag has a label.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> figure = mimljax.plots.precision_recall(predictions)
        >>> figure.axes[0].get_title()
        '2\\nthreshold 0.5'
    """
    predictions = with_verdicts(predictions)
    results = class_results(predictions)
    given = predictions.given_labels()
    present = [column for column in detected_columns(predictions) if results[column].given]
    commonest = sorted(present, key=lambda column: -results[column].given)[:_MOST_CLASSES]
    shown = sorted(commonest)
    if not shown:
        raise ValueError("Precision and recall need bags that have a class, and none has.")
    across = min(len(shown), 5)
    down = math.ceil(len(shown) / across)
    checked = predictions.checked_labels()
    figure = Figure(figsize=(0.8 + 2 * across, 0.5 + 2 * down), layout="constrained")
    for number, column in enumerate(shown):
        axes = figure.add_subplot(down, across, number + 1)
        result = results[column]
        true = given[checked[:, column], column]
        probabilities = predictions.bag_probabilities[checked[:, column], column]
        precision, recall, _ = precision_recall_curve(true, probabilities)
        axes.axhline(true.mean(), linestyle=":", color="#999999")
        axes.step(recall, precision, where="post", color=_INK)
        axes.plot(result.recall, np.nan_to_num(result.precision, nan=1), "o", color="#e8a33d")
        rule = (
            "likeliest class" if np.isnan(result.threshold) else f"threshold {result.threshold:.4g}"
        )
        axes.set_title(f"{_shown(result.name)}\n{rule}", size=9)
        axes.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Recall", size=10)
    figure.supylabel("Precision", size=10)
    return figure


def heat_map(predictions: Predictions, bag: str, name: Any = None) -> Figure:
    """The probability of a class at each place in a bag, such as the tiles of a slide.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`. Their bags must carry the
            columns `x` and `y`, as those from slide files do.
        bag: The bag's id.
        name: The class; by default the bag's likeliest.

    Returns:
        A `Figure` with y running down. A cell is one tile, or the likeliest of several if the bag
        is more than 160 tiles across or its instances are scattered.

    Raises:
        ValueError: If the bags have no coordinates, or the bag or the class is not there.

    Examples:
        >>> import dataclasses
        >>> import numpy as np
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> y, x = 256 * np.array(np.divmod(np.arange(10), 5))
        >>> slide = dataclasses.replace(test[1:2], columns={"x": x, "y": y})
        >>> predictions = mimljax.annotate(model, slide, likelihoods=False)
        >>> figure = mimljax.plots.heat_map(predictions, "1", "9")
        >>> (figure.axes[0].images[0].get_array() > 0.3).astype(int).tolist()
        [[0, 0, 0, 1, 0], [1, 0, 0, 0, 0]]
    """
    check_choice("bag", str(bag), predictions.bags.ids)
    of_bag = select(predictions, np.array(predictions.bags.ids, object) == str(bag))
    points = places.coordinates(of_bag.bags)
    if points is None:
        raise ValueError('These bags have no coordinates. Read them with keep=["x", "y"].')
    if name is None:
        name = of_bag.classes[
            max(detected_columns(of_bag), key=lambda column: of_bag.bag_probabilities[0, column])
        ]
    check_choice("name", name, of_bag.classes)
    figure, axes = _axes(5.2, 4.2)
    cells = places.grid(points, of_bag.probabilities[:, of_bag.classes.index(name)])
    image = axes.imshow(cells, cmap=HEAT_COLOURS, vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(image, label=f"Probability of {_shown(name)}")
    axes.set(title=_shown(bag), xticks=[], yticks=[], frame_on=False)
    return figure


def novelty_histogram(predictions: Predictions) -> Figure:
    """How the novelty scores are spread; with truth, for known and novel instances apart.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`.

    Returns:
        A `Figure` with a stacked histogram of p(novel).

    Raises:
        ValueError: If the model has no novel class.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> figure = mimljax.plots.novelty_histogram(predictions)
        >>> figure.axes[0].get_legend_handles_labels()[1]
        ['Truly known', 'Truly novel']
    """
    novelty = predictions.novelty
    if novelty is None:
        raise ValueError("This model has no novel class, so it has no novelty scores.")
    figure, axes = _axes()
    known, novel = predictions.truly_known_and_novel()
    others = ~known & ~novel & ~np.isnan(novelty)
    kinds = [
        ("Truly known", known, _INK),
        ("Truly novel", novel, NOVEL_COLOUR),
        ("Not labelled", others, "#999999"),
    ]
    names, masks, colours = zip(*(kind for kind in kinds if kind[1].any()), strict=True)
    axes.hist(
        [novelty[mask] for mask in masks],
        bins=25,
        range=(0, 1),
        stacked=True,
        color=colours,
        label=names,
    )
    axes.set(xlabel="Probability of being novel", ylabel="Instances", xlim=(0, 1))
    if known.any() or novel.any():
        axes.legend(frameon=False, loc="upper center")
    return figure


def bag_strips(predictions: Predictions, *, max_bags: int = 40, max_instances: int = 200) -> Figure:
    """The first bags, each as a strip with the colours of its instances' predicted labels.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`.
        max_bags: The most bags to draw.
        max_instances: The most instances to draw, from the start of each bag.

    Returns:
        A `Figure` with a row for each bag, in the colours of `class_colours`.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> figure = mimljax.plots.bag_strips(predictions, max_bags=3)
        >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]  # The bags' ids.
        ['0', '1', '2']
    """
    colours = class_colours(predictions.classes)
    strips = [
        labels[:max_instances]
        for labels in predictions.bags.split(predictions.instance_labels()[0])[:max_bags]
    ]
    picture = np.ones((len(strips), max(1, *map(len, strips)), 3))
    for row, labels in zip(picture, strips, strict=True):
        row[: len(labels)] = np.reshape([to_rgb(colours[name]) for name in labels], (-1, 3))
    figure, axes = _axes(8, max(3, 0.8 + 0.2 * len(strips)))
    axes.pcolormesh(picture, edgecolors="white", linewidth=0.5)
    axes.set_yticks(
        np.arange(len(strips)) + 0.5, [_shown(name) for name in predictions.bags.ids[:max_bags]]
    )
    axes.set(xlabel="Instance", ylabel="Bag", ylim=(len(strips), 0))
    used = [name for name in colours if any(name in labels.tolist() for labels in strips)][
        :_MOST_CLASSES
    ]
    figure.legend(
        [Patch(color=colours[name]) for name in used],
        [" " + _shown(name) for name in used],
        loc="outside right upper",
        frameon=False,
    )
    return figure


def confusion_matrix(predictions: Predictions) -> Figure:
    """True against predicted instance labels, shaded by the fraction of each row.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`.
            A true label that is not among their classes counts as novel.

    Returns:
        A `Figure` of counts, with a row for each of the 40 most common true classes.

    Raises:
        ValueError: If no instance has a true label.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> figure = mimljax.plots.confusion_matrix(predictions)
        >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
        ['2', '3', '4', '5', '6', '7', '8', '9', 'novel']
    """
    known, novel = predictions.truly_known_and_novel()
    if predictions.bags.truth is None or not (known | novel).any():
        raise ValueError("A confusion matrix needs true instance labels, and these bags have none.")
    predicted = predictions.instance_labels()[0]
    names = [*predictions.classes, NOVEL if predictions.exclusive else ""]
    position = {name: index for index, name in enumerate(names)}
    counts = np.zeros((len(names), len(names)), int)
    for true, guess in zip(
        predictions.bags.truth[known | novel], predicted[known | novel], strict=True
    ):
        counts[position.get(true, -1), position[guess]] += 1
    used = np.flatnonzero(counts.any(0) | counts.any(1))
    shown = np.sort(used[np.argsort(-counts.sum(1)[used], kind="stable")[:_MOST_CLASSES]])
    fractions = (counts / np.maximum(counts.sum(1, keepdims=True), 1))[np.ix_(shown, shown)]
    ticks = [_shown(names[index]) for index in shown]
    side = 1.8 + 0.33 * len(shown) + 0.06 * max(map(len, ticks))
    figure, axes = _axes(side, side)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts[np.ix_(shown, shown)]):
        if count:
            axes.text(
                column,
                row,
                str(count),
                ha="center",
                va="center",
                size=7,
                color="white" if fractions[row, column] > 0.6 else "black",
            )
    axes.set_xticks(range(len(shown)), ticks, rotation=90)
    axes.set_yticks(range(len(shown)), ticks)
    axes.set(xlabel="Predicted", ylabel="True")
    return figure


def roc_curves(predictions: Predictions) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The truth and the scores of each yes-or-no question whose answers are known and mixed.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`.

    Returns:
        A flat boolean truth and its scores, under `"Novel instances"` and under `"Bag labels"`.
        Either name may be missing. These are what `roc` draws.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> truth, scores = mimljax.plots.roc_curves(predictions)["Bag labels"]
        >>> truth.shape, scores.shape  # 100 bags times 8 classes.
        ((800,), (800,))
    """
    known, novel = predictions.truly_known_and_novel()
    scored = known | novel
    questions = {}
    if predictions.novelty is not None:
        questions["Novel instances"] = novel[scored], predictions.novelty[scored]
    if predictions.bags.labels is not None:
        checked = predictions.checked_labels() & predictions.has_verdict[:, None]
        questions["Bag labels"] = (
            predictions.given_labels()[checked],
            predictions.bag_probabilities[checked],
        )
    return {name: pair for name, pair in questions.items() if pair[0].any() and not pair[0].all()}


def roc(predictions: Predictions) -> Figure:
    """ROC curves for finding the novel instances, and for all the bag labels pooled.

    Args:
        predictions: From `mimljax.annotate` or `mimljax.cross_validate`.

    Returns:
        A `Figure` with each curve that the truth and the labels allow, and its AUC in the legend.

    Raises:
        ValueError: If they allow neither curve.

    Examples:
        >>> import mimljax
        >>> train, test = mimljax.datasets.digit_bags()
        >>> model = mimljax.MIMLClassifier("linear", penalty=0.03, novel_weight=0.9).fit(train)
        >>> predictions = mimljax.annotate(model, test, likelihoods=False)
        >>> figure = mimljax.plots.roc(predictions)
        >>> figure.axes[0].get_legend_handles_labels()[1]  # doctest: +ELLIPSIS
        ['Novel instances, AUC 0.9...', 'Bag labels, AUC 0.9...']
    """
    curves = roc_curves(predictions)
    if not curves:
        raise ValueError("An ROC curve needs bag labels, or truth with novel and known instances.")
    figure, axes = _axes(4.2, 4)
    axes.plot([0, 1], [0, 1], ":", color="#999999")
    for name, (truth, scores) in curves.items():
        false, true, _ = roc_curve(truth, scores)
        axes.plot(
            false,
            true,
            color=_INK if name == "Bag labels" else NOVEL_COLOUR,
            label=f"{name}, AUC {auc(false, true):.3f}",
        )
    axes.set(
        xlabel="False positive rate", ylabel="True positive rate", xlim=(-0.01, 1), ylim=(0, 1.01)
    )
    axes.legend(frameon=False, loc="lower right")
    return figure


def image_bags(bags: Bags, labels: Sequence[Iterable[Any]], image_shape: tuple[int, int]) -> Figure:
    """Bags whose instances are small grey images, each above its label. Novel ones are framed.

    Args:
        bags: Labelled `Bags`. Each instance holds the pixels of one image, row after row.
        labels: For each bag, its instances' labels, as from `predict_instances`.
        image_shape: The height and width of an image.

    Returns:
        A `Figure` with a row for each bag, beside its label set.

    Examples:
        >>> import mimljax
        >>> bags, _ = mimljax.datasets.digit_bags(n_train=3, bag_size=4)
        >>> figure = mimljax.plots.image_bags(bags, bags.split(bags.truth), (8, 8))
        >>> [text.get_text() for text in figure.axes[0].texts] == bags.truth.tolist()
        True
    """
    columns = int(bags.sizes.max())
    figure = Figure(figsize=(1.2 + 0.62 * columns, 0.8 * len(bags) + 0.3), layout="constrained")
    # One axes and one image: a pair for each instance would take seconds to draw.
    axes = figure.subplots()
    height, width = image_shape[:2]
    across, down = (math.ceil(factor * max(image_shape)) for factor in (1.25, 1.6))
    canvas = np.ones((len(bags) * down, columns * across, 4))
    for row, (images, names) in enumerate(zip(bags, labels, strict=True)):
        for column, (image, name) in enumerate(zip(images, names, strict=False)):
            top = row * down
            left = column * across
            is_novel = name == NOVEL
            shades = ScalarMappable(cmap="gray_r").to_rgba(
                np.ma.masked_invalid(image.reshape(image_shape))
            )
            canvas[top : top + height, left : left + width] = shades
            edge, line = (NOVEL_COLOUR, 2.2) if is_novel else ("#cccccc", 0.8)
            frame = Rectangle((left, top), width, height, fill=False, ec=edge, lw=line)
            axes.add_artist(frame)
            colour = NOVEL_COLOUR if is_novel else "black"
            below = left + width / 2, top + height + across / 12
            axes.text(*below, _shown(name), color=colour, ha="center", va="top", in_layout=False)
    bottom, right = canvas.shape[:2]
    axes.imshow(canvas, interpolation="nearest", extent=(0, right, bottom, 0))
    sets = ["{" + ", ".join(sorted(map(_shown, given))) + "}" for given in bags.label_sets]
    axes.set_yticks(np.arange(len(bags)) * down + height / 2, sets, size=11)
    axes.set(xlim=(-across / 10, right), ylim=(bottom, -across / 10), xticks=[], frame_on=False)
    axes.tick_params(length=0)
    return figure
