"""The work of `demo`."""

import dataclasses
import importlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mimljax import datasets
from mimljax.bags import NOVEL, Bags
from mimljax.cli import terminal
from mimljax.cli.outputs import Writer, check_outputs, write_all
from mimljax.cli.summaries import show_scores
from mimljax.estimators.annotation import annotate
from mimljax.estimators.miml import MIMLClassifier
from mimljax.results.scores import scores
from mimljax.results.tables import Table, check_table_names, everyday_table, text_column, writer

_BAGS_SHOWN = 8
_SITES = 10
_SECONDS = 3


def _varied_bags(bags: Bags) -> np.ndarray:
    """The first bags that mix novel digits with known ones, whatever the model makes of them."""
    mixed = [
        NOVEL in truth and len(set(truth)) > 1
        for truth in map(list, bags.split(np.asarray(bags.truth)))
    ]
    return np.argsort(np.logical_not(mixed), kind="stable")[:_BAGS_SHOWN]


def _as_survey(bags: Bags, seed: int) -> Table:
    """The bags as a table with made-up sites and times, and each image's digit as its truth."""
    truth = datasets.digit_bags(novel=(), seed=seed)[0].truth
    table = everyday_table(dataclasses.replace(bags, truth=truth))
    owner = bags.bag_of_instance
    starts = _SECONDS * (np.arange(len(owner)) - bags.offsets[owner])
    sites = text_column(f"site-{bag % _SITES + 1}" for bag in owner)
    return {"bag": table["bag"], "site": sites, "start": starts, "end": starts + _SECONDS} | table


def write_sound(folder: Path, seed: int) -> None:
    for path in datasets.write_recordings(folder, seed=seed):
        terminal.say(f"Wrote {path}")


def run(output: Path, table: Path | None, survey: Path | None, seed: int) -> None:
    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"{output}: end the picture's name with .png, .pdf or .svg.")
    check_table_names(table, survey)
    check_outputs([output, table, survey], [])
    train, test = datasets.digit_bags(seed=seed)
    terminal.say(
        f"Training on {len(train)} bags of ten handwritten digits. A bag's labels say which of the "
        "digits 2 to 9 it holds, but not where; 0 and 1 are never labelled."
    )
    with terminal.notices(), terminal.progress_bar("Compiling") as progress:
        with ThreadPoolExecutor(1) as background:  # matplotlib loads while XLA works.
            plots = background.submit(importlib.import_module, "mimljax.plots")
            model = MIMLClassifier(random_state=seed).fit(train, progress=progress)
        predictions = annotate(model, test, likelihoods=False)
        shown = test[_varied_bags(test)]
        inferred = model.predict_instances(shown)
    print(f"On {len(test)} bags of images that training never saw:")
    show_scores(scores(predictions))

    figure = plots.result().image_bags(shown, inferred, (8, 8))
    figure.suptitle("Held-out bags: true label sets, and each image's inferred label", size=11)
    writers: dict[Path, Writer] = {
        output: lambda file: figure.savefig(file, format=output.suffix[1:].lower(), dpi=110)
    }
    if table is not None:
        writers[table] = writer(everyday_table(train), table)
    if survey is not None:
        writers[survey] = writer(_as_survey(train, seed), survey)
    write_all(writers)
