"""Draws the README's picture from a default fit. Run it as `python docs/picture.py`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle

import mimljax
from mimljax import metrics, plots

BAGS_SHOWN = 5
ROW = 1.75  # In widths of an image, as all lengths are.
STEP = 1.15
LEFT, RIGHT = 2.3, 16.9
INK, GREY = "#1f5f8b", "#555555"


def draw_bag(axes: Axes, bag: np.ndarray, left: float, top: float) -> None:
    for column, image in enumerate(bag):
        x = left + column * STEP
        axes.imshow(image.reshape(8, 8), cmap="gray_r", extent=(x, x + 1, top + 1, top), zorder=2)


def draw_input(axes: Axes, bag: np.ndarray, label_set: set[str], top: float) -> None:
    size = len(bag) * STEP - 0.15, 1
    axes.add_patch(FancyBboxPatch((LEFT, top), *size, "round,pad=0.17", fc="none", ec=INK, lw=1.3))
    draw_bag(axes, bag, LEFT, top)
    text = "{" + ", ".join(sorted(label_set)) + "}"
    axes.text(LEFT - 0.35, top + 0.5, text, color=INK, ha="right", va="center", size=12)


def draw_output(
    axes: Axes, bag: np.ndarray, names: np.ndarray, truth: np.ndarray, top: float
) -> None:
    draw_bag(axes, bag, RIGHT, top)
    for column, name in enumerate(names):
        x, is_novel = RIGHT + column * STEP, name == "novel"
        colour = plots.NOVEL_COLOUR if is_novel else INK
        axes.add_patch(Rectangle((x, top), 1, 1, fc="none", ec=colour, lw=1 + is_novel, zorder=3))
        size = 9 if is_novel else 11
        axes.text(x + 0.5, top + 1.35, name, color=colour, ha="center", va="center", size=size)
        if name != truth[column]:
            axes.plot(x + 0.93, top + 0.07, "X", color="orange", mec="black", ms=10, zorder=4)


def main() -> None:
    train, test = mimljax.datasets.digit_bags()
    model = mimljax.MIMLClassifier().fit(train)
    labelled = model.predict_instances(test, test.label_sets)
    accuracy = metrics.instance_accuracy(test.truth, labelled)

    # Chosen by what they hold, and not by what the model makes of them.
    truths = test.split(test.truth)
    mixed = [index for index, truth in enumerate(truths) if {"novel"} < set(truth)]

    figure = Figure(figsize=(11, 4.3))
    axes = figure.add_axes((0, 0, 1, 1))
    for row, index in enumerate(mixed[:BAGS_SHOWN]):
        draw_input(axes, test[index], test.label_sets[index], row * ROW)
        draw_output(axes, test[index], labelled[index], truths[index], row * ROW)

    middle, bottom = (BAGS_SHOWN - 1) * ROW / 2 + 0.5, BAGS_SHOWN * ROW
    arrow = {"arrowstyle": "simple", "color": GREY, "mutation_scale": 28}
    axes.annotate("", (RIGHT - 0.4, middle), (RIGHT - 2.7, middle), arrowprops=arrow)
    axes.text(RIGHT - 1.55, middle - 0.65, "mimljax", ha="center", size=12)
    for left, title, note in [
        (LEFT, "Bags in", "Each says which of 2 to 9 it holds, but not where"),
        (RIGHT, "Labelled instances out", "0 and 1 were never labelled, and come out as novel"),
    ]:
        axes.text(left + 5.7, -1.25, title, ha="center", size=15, weight="bold")
        axes.text(left + 5.7, -0.55, note, ha="center", size=11, color=GREY)
    caption = (
        f"The first {BAGS_SHOWN} held-out bags with known and novel digits. A cross marks a "
        f"mistake: over all {len(test)} held-out bags, {accuracy:.1%} of the digits are right."
    )
    axes.text(14.2, bottom + 0.45, caption, ha="center", size=10, color=GREY)
    axes.set(xlim=(-0.4, 28.8), ylim=(bottom + 0.8, -2.1))
    axes.set_axis_off()
    figure.savefig(Path(__file__).with_suffix(".png"), dpi=120, pil_kwargs={"optimize": True})


if __name__ == "__main__":
    main()
