"""The work of `cluster`."""

from pathlib import Path

import numpy as np

from mimljax import metrics
from mimljax.cli import terminal
from mimljax.cli.inputs import about, read_data
from mimljax.cli.options import ReadFlags
from mimljax.cli.outputs import Writer, write_all
from mimljax.cli.summaries import show_scores, show_sizes
from mimljax.discovery.clusterer import BagClusterer
from mimljax.results.tables import check_table_names, text_column, writer


def run(
    model: BagClusterer, data: Path, output: Path, save: Path | None, reading: ReadFlags
) -> None:
    check_table_names(output)
    with terminal.notices():
        bags = read_data(data, reading.options(), [output, save]).bags
        with about(data), terminal.progress_bar("Clustering"):
            clusters = model.fit_predict(bags)
    table = {"bag": text_column(bags.ids), "cluster": clusters}
    writers: dict[Path, Writer] = {output: writer(table, output)}
    write_all(writers if save is None else writers | {save: model.save})
    show_sizes(clusters.tolist(), "bags")
    if bags.labels is None:
        return
    scored = (clusters >= 0) & ~bags.unknown.any(1)
    if scored.any():
        label_sets = np.unique(bags.labels, axis=0, return_inverse=True)[1]
        show_scores(metrics.clustering_scores(label_sets[scored], clusters[scored]))
